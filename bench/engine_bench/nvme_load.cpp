// One NVMe I/O queue, between a host and a target that do only what the relay can observe.

#include <cstring>
#include <stdexcept>

#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"
#include "kinds/staged/task/staged_circuit.hpp"
#include "protocols/wire.hpp"

namespace ibrelay::bench {
namespace {

using protocols::Bytes;
using protocols::LittleEndian;
using worker::Side;

constexpr std::uint32_t command_size = 64;
constexpr LittleEndian<std::uint8_t> command_opcode{0};
constexpr LittleEndian<std::uint16_t> command_id{2};
constexpr LittleEndian<std::uint64_t> command_address{24};
constexpr LittleEndian<std::uint32_t, 3> command_length{32};
constexpr LittleEndian<std::uint32_t> command_key{35};
constexpr LittleEndian<std::uint8_t> command_descriptor{39};
constexpr std::uint8_t keyed_with_invalidate = 0x4f;

constexpr std::uint32_t reply_size = 16;
constexpr LittleEndian<std::uint16_t> reply_id{12};

constexpr std::uint32_t host_key = 0xfeedface;
constexpr std::uint64_t host_memory = 0x10000000;

Bytes bytes_sent_by(const ibv_send_wr& request) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
  return {reinterpret_cast<std::byte*>(request.sg_list->addr), request.sg_list->length};
}

/// Keeps its queue full.
class NvmeHost final : public device::Peer {
 public:
  NvmeHost(std::uint32_t depth, NvmeCommand command, std::uint32_t size)
      : free_ids_(depth), size_(size) {
    for (std::uint32_t id = 0; id < depth; ++id) free_ids_.push(static_cast<std::uint16_t>(id));
    command_opcode.set(model_, static_cast<std::uint8_t>(command));
    command_address.set(model_, host_memory);
    command_length.set(model_, size);
    command_key.set(model_, host_key);
    command_descriptor.set(model_, keyed_with_invalidate);
  }

  bool speak(std::byte* message) override {
    if (free_ids_.empty()) return false;
    std::memcpy(message, model_.data(), command_size);
    command_id.set({message, command_size}, free_ids_.pop());
    return true;
  }

  void hear(const ibv_send_wr& request) override {
    if (request.opcode == IBV_WR_SEND) {
      free_ids_.push(reply_id.get(bytes_sent_by(request)));
    } else if (request.wr.rdma.rkey == host_key && request.wr.rdma.remote_addr == host_memory &&
               request.sg_list->length == size_) {
      ++transfers_;
    }
  }

  [[nodiscard]] std::uint64_t transfers() const { return transfers_; }

 private:
  std::array<std::byte, command_size> model_{};
  worker::Ring<std::uint16_t> free_ids_;
  std::uint32_t size_;
  std::uint64_t transfers_ = 0;
};

/// Answers in order, with success. Its own transfers would not involve the relay's CPU.
class NvmeTarget final : public device::Peer {
 public:
  explicit NvmeTarget(std::uint32_t depth) : unanswered_(depth) {}

  bool speak(std::byte* message) override {
    if (unanswered_.empty()) return false;
    std::memset(message, 0, reply_size);
    reply_id.set({message, reply_size}, unanswered_.pop());
    return true;
  }

  void hear(const ibv_send_wr& request) override {
    const Bytes command = bytes_sent_by(request);
    unanswered_.push(command_id.get(command));
    if (command_key.get(command) != host_key) ++rewritten_;
  }

  [[nodiscard]] std::uint64_t rewritten() const { return rewritten_; }

 private:
  worker::Ring<std::uint16_t> unanswered_;
  std::uint64_t rewritten_ = 0;
};

/// The first I/O queue of a route with the default settings, as deep as they allow.
protocols::OpenResult open_io_queue() {
  constexpr LittleEndian<std::uint16_t> queue{2};
  constexpr LittleEndian<std::uint16_t> depth_less_one{6};
  const protocols::Protocol& protocol = *protocols::find("nvme-of");
  std::array<std::byte, 32> private_data{};
  queue.set(private_data, 1);
  depth_less_one.set(private_data,
                     static_cast<std::uint16_t>(protocol.defaults.max_queue_depth - 1));
  protocols::OpenResult opening = protocol.open({.settings = protocol.defaults}, private_data);
  if (!opening.adapter) throw std::runtime_error(opening.fault);
  return opening;
}

class NvmeLoad final : public Load, worker::StagedConnection::Observer {
 public:
  NvmeLoad(std::uint64_t id, const Ends& ends, NvmeCommand command, const Options& options)
      : opening_(open_io_queue()),
        // Commands that overlapped would share doorbells, and hide what one costs alone.
        host_(options.charges ? 1 : opening_.shape.max_requests, command, options.size),
        target_(opening_.shape.max_requests),
        circuit_(id, ends, opening_.shape, *opening_.adapter, *this,
                 options.borrow ? default_min_staging : UINT64_MAX) {}

  worker::Circuit& circuit() override { return circuit_; }

  void start() override {
    ibv_qp* const client = circuit_.qp(Side::client).get();
    ibv_qp* const server = circuit_.qp(Side::server).get();
    const void* const poller = circuit_.end(Side::client).handle;
    device::feed({client, command_size, &host_, {client}, poller});
    device::feed({server, reply_size, &target_, {server}, poller});
  }

  void stop() override { device::stop_feeding(circuit_.qp(Side::client).get()); }

  [[nodiscard]] std::uint64_t finished() const override {
    return circuit_.traffic(Side::server).confirmed.get();
  }

  [[nodiscard]] bool adds_up() const override {
    const std::uint64_t issued = device::received_on(circuit_.qp(Side::client).get()).requests;
    return issued == finished() && issued == host_.transfers() && issued == target_.rewritten() &&
           circuit_.staging(Side::client)->bytes_in_use.get() == 0;
  }

 private:
  protocols::OpenResult opening_;
  NvmeHost host_;
  NvmeTarget target_;
  worker::StagedCircuit circuit_;
};

}  // namespace

std::unique_ptr<Load> make_nvme_load(std::uint64_t id, const Ends& ends, NvmeCommand command,
                                     const Options& options) {
  return std::make_unique<NvmeLoad>(id, ends, command, options);
}

}  // namespace ibrelay::bench
