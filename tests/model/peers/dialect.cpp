#include "peers/dialect.hpp"

namespace ibrelay::model {
namespace {

using View = std::span<const std::byte>;

void put_little(Bytes& bytes, std::size_t offset, std::size_t width, std::uint64_t value) {
  for (std::size_t index = 0; index < width; ++index) {
    bytes[offset + index] = static_cast<std::byte>(value >> 8 * index);
  }
}

std::uint32_t little(View bytes, std::size_t offset, std::size_t width) {
  std::uint32_t value = 0;
  while (width-- > 0) value = value << 8 | std::to_integer<std::uint32_t>(bytes[offset + width]);
  return value;
}

/// Big-endian words of 32 bits.
void append_words(Bytes& bytes, std::initializer_list<std::uint64_t> words) {
  for (const std::uint64_t word : words) {
    for (const int shift : {24, 16, 8, 0}) bytes.push_back(static_cast<std::byte>(word >> shift));
  }
}

std::uint32_t take_word(View& bytes) {
  const std::uint32_t word = __builtin_bswap32(little(bytes, 0, 4));
  bytes = bytes.subspan(4);
  return word;
}

std::uint64_t take_address(View& bytes) {
  const std::uint64_t high = take_word(bytes);
  return high << 32 | take_word(bytes);
}

Bytes rping_request(const Command& command) {
  const Extent& extent = command.extents.front();
  Bytes bytes;
  append_words(bytes, {extent.address >> 32, extent.address, extent.key, extent.length});
  return bytes;
}

Command read_rping_request(View bytes, std::uint32_t arrivals) {
  return {.serial = arrivals,
          .transfer = arrivals % 2 == 0 ? Transfer::to_server : Transfer::to_client,
          .extents = {{take_address(bytes), take_word(bytes), take_word(bytes)}}};
}

constexpr std::uint8_t nvme_fabrics = 0x7f;
constexpr std::uint8_t nvme_keep_alive = 0x18;
/// Vendor opcodes mean the same on every queue, and no adapter gives them a meaning.
constexpr std::uint8_t nvme_write = 0xc1;
constexpr std::uint8_t nvme_read = 0xc2;
constexpr std::size_t nvme_serial_offset = 60;

Bytes nvme_request(const Command& command) {
  const Extent extent = command.extents.empty() ? Extent{} : command.extents.front();
  const std::uint8_t with_data = command.transfer == Transfer::to_server ? nvme_write : nvme_read;
  Bytes bytes(64);
  put_little(bytes, 0, 1, command.extents.empty() ? nvme_keep_alive : with_data);
  if (command.serial == 0) {
    put_little(bytes, 0, 1, nvme_fabrics);
    put_little(bytes, 4, 1, 0x01);  // Connect
  }
  put_little(bytes, 2, 2, command.id);
  put_little(bytes, 24, 8, extent.address);
  put_little(bytes, 32, 3, extent.length);
  put_little(bytes, 35, 4, extent.key);
  put_little(bytes, 39, 1, command.serial % 2 == 0 ? 0x40 : 0x4f);
  put_little(bytes, nvme_serial_offset, 4, command.serial);
  return bytes;
}

Command read_nvme_request(View bytes, std::uint32_t /*arrivals*/) {
  Command command{.serial = little(bytes, nvme_serial_offset, 4), .id = little(bytes, 2, 2)};
  const std::uint32_t opcode = little(bytes, 0, 1);
  if (opcode == nvme_keep_alive) return command;
  command.transfer = opcode == nvme_read ? Transfer::to_client : Transfer::to_server;
  command.extents = {{std::uint64_t{little(bytes, 28, 4)} << 32 | little(bytes, 24, 4),
                      little(bytes, 35, 4), little(bytes, 32, 3)}};
  return command;
}

Bytes nvme_reply(const Command& command, std::uint16_t controller) {
  Bytes bytes(16);
  if (command.serial == 0) put_little(bytes, 0, 2, controller);
  put_little(bytes, 12, 2, command.id);
  return bytes;
}

void append_segment(Bytes& bytes, const Extent& extent) {
  append_words(bytes, {extent.key, extent.length, extent.address >> 32, extent.address});
}

Extent take_segment(View& bytes) {
  const std::uint32_t key = take_word(bytes);
  const std::uint32_t length = take_word(bytes);
  return {take_address(bytes), key, length};
}

Bytes nfs_message(const Command& command, bool is_reply) {
  constexpr std::uint32_t version = 1;
  constexpr std::uint32_t credits = 32;
  Bytes bytes;
  append_words(bytes, {command.id, version, credits, 0});
  if (command.transfer == Transfer::to_server && !is_reply) {
    for (const Extent& extent : command.extents) {
      append_words(bytes, {1, 128});  // A Read segment, and its position.
      append_segment(bytes, extent);
    }
  }
  append_words(bytes, {0});
  if (command.transfer == Transfer::to_client) {
    append_words(bytes, {1, command.extents.size()});
    for (const Extent& extent : command.extents) append_segment(bytes, extent);
  }
  append_words(bytes, {0, 0, command.id, is_reply ? 1U : 0U, command.serial});
  return bytes;
}

Command read_nfs_request(View bytes, std::uint32_t /*arrivals*/) {
  View tail = bytes.last(4);
  Command command{.serial = take_word(tail), .id = take_word(bytes)};
  bytes = bytes.subspan(12);
  while (take_word(bytes) == 1) {
    take_word(bytes);
    command.transfer = Transfer::to_server;
    command.extents.push_back(take_segment(bytes));
  }
  if (take_word(bytes) == 1) {
    command.transfer = Transfer::to_client;
    for (auto count = take_word(bytes); count > 0; --count) {
      command.extents.push_back(take_segment(bytes));
    }
  }
  return command;
}

}  // namespace

const Dialect rping_dialect{.alternates = true,
                            .request = rping_request,
                            .read_request = read_rping_request,
                            .reply = [](const Command&, std::uint16_t) { return Bytes(16); },
                            .id_of_reply = [](View) { return 0U; }};

const Dialect nvme_dialect{.opening_length = 1024,
                           .request = nvme_request,
                           .read_request = read_nvme_request,
                           .reply = nvme_reply,
                           .id_of_reply = [](View bytes) { return little(bytes, 12, 2); }};

const Dialect nfs_dialect{
    .most_extents = 4,
    .request = [](const Command& command) { return nfs_message(command, false); },
    .read_request = read_nfs_request,
    .reply = [](const Command& command, std::uint16_t) { return nfs_message(command, true); },
    .id_of_reply = [](View bytes) { return take_word(bytes); }};

Bytes nvme_connect_data(std::string_view host, std::string_view subsystem,
                        std::uint16_t controller) {
  Bytes bytes(1024);
  put_little(bytes, 16, 2, controller);
  std::ranges::copy(std::as_bytes(std::span(subsystem)), &bytes[256]);
  std::ranges::copy(std::as_bytes(std::span(host)), &bytes[512]);
  return bytes;
}

Bytes nvme_refusal(std::uint32_t queue, std::uint16_t status) {
  Bytes bytes(16);
  put_little(bytes, 10, 2, queue);
  put_little(bytes, 14, 2, status);
  return bytes;
}

Bytes nvme_greeting(std::uint32_t queue, std::uint32_t depth, std::uint16_t controller) {
  Bytes bytes(32);
  put_little(bytes, 2, 2, queue);
  put_little(bytes, 4, 2, depth);
  put_little(bytes, 6, 2, depth - 1);
  put_little(bytes, 8, 2, controller);
  return bytes;
}

}  // namespace ibrelay::model
