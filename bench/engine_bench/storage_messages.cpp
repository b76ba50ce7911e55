#include "engine_bench/storage_messages.hpp"

namespace ibrelay::bench {

NvmeMessages::NvmeMessages(Transfer transfer, std::uint32_t size) {
  using protocols::LittleEndian;
  constexpr LittleEndian<std::uint8_t> opcode{0};
  constexpr LittleEndian<std::uint64_t> address{24};
  constexpr LittleEndian<std::uint32_t, 3> length{32};
  constexpr LittleEndian<std::uint8_t> descriptor{39};
  constexpr std::uint8_t keyed_with_invalidate = 0x4f;
  opcode.set(request, transfer == Transfer::write ? 1 : 2);
  address.set(request, client_memory);
  length.set(request, size);
  request_key.set(request, client_key);
  descriptor.set(request, keyed_with_invalidate);
}

std::vector<std::byte> NvmeMessages::private_data() {
  constexpr protocols::LittleEndian<std::uint16_t> queue{2};
  constexpr protocols::LittleEndian<std::uint16_t> depth_less_one{6};
  const std::uint32_t depth = protocols::find(protocol)->defaults.max_queue_depth;
  std::vector<std::byte> data(32);
  queue.set(data, 1);
  depth_less_one.set(data, static_cast<std::uint16_t>(depth - 1));
  return data;
}

NfsMessages::NfsMessages(Transfer transfer, std::uint32_t size) : request_key{24} {
  using protocols::xdr_opaque;
  using protocols::xdr_words;
  enum Op : std::uint8_t { putfh = 22, read = 25, write = 38, sequence = 53 };
  const auto zeros = [](std::size_t count) { return std::string(count, '\0'); };
  // Version 1, 32 credits, and an RDMA_MSG.
  const std::string header = xdr_words({0, 1, 32, 0});
  const std::string segment = xdr_words({client_key, size, 0, client_memory});
  const std::string call = xdr_words({0, 0, 2, 100003, 4, 1, 1}) + xdr_opaque(zeros(32)) +
                           xdr_words({0, 0}) +  // No verifier.
                           xdr_words({0, 2, 3, sequence}) + zeros(32) + xdr_words({putfh}) +
                           xdr_opaque(zeros(28));
  const std::string results = xdr_words({0, 1, 0, 0, 0, 0}) + xdr_words({0, 0, 3, sequence, 0}) +
                              zeros(36) + xdr_words({putfh, 0});
  const std::string state_and_offset = zeros(24);
  if (transfer == Transfer::read) {
    const std::string write_chunk = xdr_words({0, 1, 1}) + segment + xdr_words({0, 0});
    request_key.offset += protocols::xdr_word_size;
    request =
        header + write_chunk + call + xdr_words({read}) + state_and_offset + xdr_words({size});
    reply = header + write_chunk + results + xdr_words({read, 0, 0, size});
  } else {
    const std::string whole = call + xdr_words({write}) + state_and_offset + xdr_words({0, size});
    const auto position = static_cast<std::uint32_t>(whole.size());
    request = header + xdr_words({1, position}) + segment + xdr_words({0, 0, 0}) + whole;
    reply = header + xdr_words({0, 0, 0}) + results + xdr_words({write, 0, size, 0, 0, 0});
  }
}

IserMessages::IserMessages(Transfer transfer, std::uint32_t size) {
  namespace iser = protocols::iser;
  using iser::header::Flag;
  constexpr std::uint8_t read_10 = 0x28;
  constexpr std::uint8_t write_10 = 0x2a;
  const bool reads = transfer == Transfer::read;
  request_key = reads ? iser::header::read_key : iser::header::write_key;
  request_key.set(request, client_key);
  (reads ? iser::header::read_address : iser::header::write_address).set(request, client_memory);
  iser::header::flags.set(request, std::uint8_t{iser::header::control} |
                                       (reads ? Flag::has_read_key : Flag::has_write_key));
  iser::pdu::opcode.set(request, iser::pdu::command);
  iser::pdu::flags.set(request, std::uint8_t{iser::pdu::final} |
                                    (reads ? iser::request::reads : iser::request::writes));
  iser::request::transfer_length.set(request, size);
  iser::request::scsi_opcode.set(request, reads ? read_10 : write_10);

  iser::header::flags.set(reply, iser::header::control);
  iser::pdu::opcode.set(reply, iser::pdu::response_bit | iser::pdu::command);
  iser::pdu::flags.set(reply, iser::pdu::final);
}

std::vector<std::byte> IserMessages::private_data() {
  namespace cm_data = protocols::iser::cm_data;
  std::vector<std::byte> data(cm_data::size);
  cm_data::flags.set(data, cm_data::virtual_addresses);
  return data;
}

}  // namespace ibrelay::bench
