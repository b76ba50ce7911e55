// One staged connection, between a client and a server that do only what the relay can observe.

#include <cstring>
#include <stdexcept>

#include "engine_bench/device.hpp"
#include "engine_bench/load.hpp"
#include "engine_bench/storage_messages.hpp"
#include "kinds/staged/task/staged_circuit.hpp"

namespace ibrelay::bench {
namespace {

using protocols::Bytes;
using worker::Side;

Bytes bytes_sent_by(const ibv_send_wr& request) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
  return {reinterpret_cast<std::byte*>(request.sg_list->addr), request.sg_list->length};
}

/// Keeps its queue full.
template <typename Messages>
class StorageClient final : public device::Peer {
 public:
  StorageClient(Messages messages, std::uint32_t depth, std::uint32_t size)
      : messages_(std::move(messages)), free_ids_(depth), size_(size) {
    for (std::uint32_t id = 0; id < depth; ++id) free_ids_.push(static_cast<std::uint16_t>(id));
  }

  bool speak(std::byte* message) override {
    if (free_ids_.empty()) return false;
    std::memcpy(message, messages_.request.data(), messages_.request.size());
    Messages::request_id.set({message, messages_.request.size()}, free_ids_.pop());
    return true;
  }

  void hear(const ibv_send_wr& request) override {
    if (request.opcode == IBV_WR_SEND) {
      free_ids_.push(static_cast<std::uint16_t>(Messages::reply_id.get(bytes_sent_by(request))));
    } else if (request.wr.rdma.rkey == client_key && request.wr.rdma.remote_addr == client_memory &&
               request.sg_list->length == size_) {
      ++transfers_;
    }
  }

  [[nodiscard]] const Messages& messages() const { return messages_; }
  [[nodiscard]] std::uint64_t transfers() const { return transfers_; }

 private:
  Messages messages_;
  worker::Ring<std::uint16_t> free_ids_;
  std::uint32_t size_;
  std::uint64_t transfers_ = 0;
};

/// Answers in order, with success. Its own transfers would not involve the relay's CPU.
template <typename Messages>
class StorageServer final : public device::Peer {
 public:
  StorageServer(const Messages& messages, std::uint32_t depth)
      : unanswered_(depth), messages_(messages) {}

  bool speak(std::byte* message) override {
    if (unanswered_.empty()) return false;
    std::memcpy(message, messages_.reply.data(), messages_.reply.size());
    Messages::reply_id.set({message, messages_.reply.size()}, unanswered_.pop());
    return true;
  }

  void hear(const ibv_send_wr& request) override {
    const Bytes command = bytes_sent_by(request);
    unanswered_.push(static_cast<std::uint16_t>(Messages::request_id.get(command)));
    if (messages_.request_key.get(command) != client_key) ++rewritten_;
  }

  [[nodiscard]] std::uint64_t rewritten() const { return rewritten_; }

 private:
  worker::Ring<std::uint16_t> unanswered_;
  std::uint64_t rewritten_ = 0;
  const Messages& messages_;
};

template <typename Messages>
class StorageLoad final : public Load, worker::StagedConnection::Observer {
 public:
  StorageLoad(std::uint64_t id, const Ends& ends, Transfer transfer, const Options& options)
      : opening_(open_with_defaults()),
        // Commands that overlapped would share doorbells, and hide what one costs alone.
        client_({transfer, options.size}, options.charges ? 1 : depth(), options.size),
        server_(client_.messages(), depth()),
        circuit_(id, ends, opening_.shape, *opening_.adapter, *this,
                 options.borrow ? default_min_staging : UINT64_MAX) {}

  worker::Circuit& circuit() override { return circuit_; }

  void start() override {
    const auto feed = [this](Side side, std::size_t size, device::Peer& peer) {
      ibv_qp* const qp = circuit_.qp(side).get();
      device::feed(
          {qp, static_cast<std::uint32_t>(size), &peer, {qp}, circuit_.end(Side::client).handle});
    };
    feed(Side::client, client_.messages().request.size(), client_);
    feed(Side::server, client_.messages().reply.size(), server_);
  }

  void stop() override { device::stop_feeding(circuit_.qp(Side::client).get()); }

  [[nodiscard]] std::uint64_t finished() const override {
    return circuit_.traffic(Side::server).confirmed.get();
  }

  [[nodiscard]] bool adds_up() const override {
    const std::uint64_t issued = device::received_on(circuit_.qp(Side::client).get()).requests;
    return issued == finished() && issued == client_.transfers() && issued == server_.rewritten() &&
           circuit_.staging(Side::client)->bytes_in_use.get() == 0;
  }

 private:
  static const protocols::Protocol& protocol() { return *protocols::find(Messages::protocol); }
  static std::uint32_t depth() { return protocol().defaults.max_queue_depth; }

  static protocols::OpenResult open_with_defaults() {
    std::vector<std::byte> private_data = Messages::private_data();
    protocols::OpenResult opening =
        protocol().open({.settings = protocol().defaults}, private_data);
    if (!opening.adapter) throw std::runtime_error(opening.fault);
    return opening;
  }

  protocols::OpenResult opening_;
  StorageClient<Messages> client_;
  StorageServer<Messages> server_;
  worker::StagedCircuit circuit_;
};

}  // namespace

std::unique_ptr<Load> make_storage_load(std::uint64_t id, const Ends& ends, Storage storage,
                                        const Options& options) {
  if (storage.protocol == Storage::Protocol::nfs) {
    return std::make_unique<StorageLoad<NfsMessages>>(id, ends, storage.transfer, options);
  }
  if (storage.protocol == Storage::Protocol::iser) {
    return std::make_unique<StorageLoad<IserMessages>>(id, ends, storage.transfer, options);
  }
  return std::make_unique<StorageLoad<NvmeMessages>>(id, ends, storage.transfer, options);
}

}  // namespace ibrelay::bench
