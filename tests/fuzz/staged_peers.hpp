#pragma once

#include "support/staged_rig.hpp"

// Plays a fuzzer's input to the shipped StagedConnection and adapter, as both of their peers. The
// input is a list of records, each a letter, a little-endian 16-bit length and that many bytes:
//
//   C  a client connects, with this private data      Q  it sends this request
//   A  the server accepts, with this private data     R  it sends this reply
//   D  data lands in the last staged region: a 16-bit offset, then the bytes
//   c  the client stops or resumes acknowledging      s  the server does
//   W  the connection winds down
namespace ibrelay::worker::testing {

using Message = std::vector<std::byte>;

/// Passes every call to a protocol's adapter, and remembers the regions that went by.
class WatchedAdapter final : public protocols::Adapter {
 public:
  explicit WatchedAdapter(std::unique_ptr<Adapter> adapter) : adapter_(std::move(adapter)) {}

  const char* on_accept(protocols::Bytes data) override { return adapter_->on_accept(data); }
  protocols::Request on_request(protocols::Bytes message,
                                std::span<protocols::Region> regions) override {
    const protocols::Request request = adapter_->on_request(message, regions);
    IBRELAY_ASSERT(request.region_count <= regions.size());
    offered.insert(offered.end(), regions.begin(), regions.begin() + request.region_count);
    ASAN_UNPOISON_MEMORY_REGION(message.data(), request.replacement.size());
    return request;
  }
  void rewrite(protocols::Bytes message, std::span<const protocols::Region> staged) override {
    last_staged = staged.front();
    adapter_->rewrite(message, staged);
  }
  protocols::Reply on_reply(protocols::Bytes message) override {
    const protocols::Reply reply = adapter_->on_reply(message);
    ASAN_UNPOISON_MEMORY_REGION(message.data(), reply.replacement.size());
    return reply;
  }
  const char* finish(protocols::Bytes message, const protocols::Pending& pending,
                     protocols::AdapterEvents& events) override {
    return adapter_->finish(message, pending, events);
  }
  std::uint32_t inspect(protocols::Bytes message, std::span<const protocols::Bytes> staged,
                        protocols::AdapterEvents& events) override {
    return adapter_->inspect(message, staged, events);
  }
  std::uint32_t follow_up(protocols::Bytes slot,
                          std::span<const protocols::Bytes> staged) override {
    return adapter_->follow_up(slot, staged);
  }

  std::vector<protocols::Region> offered;
  protocols::Region last_staged;

 private:
  std::unique_ptr<Adapter> adapter_;
};

class StagedPeers {
 public:
  /// A protocol's own test of whether a request, as the client sent it, allows this RDMA write.
  using Allows = bool (*)(const Message& request, const StagedRig::Posted& write);

  StagedPeers(std::string_view name, protocols::AdapterContext context, Allows allows = nullptr)
      : protocol_(*protocols::find(name)), context_(std::move(context)), allows_(allows) {
    IBRELAY_ASSERT(protocol_.check(context_.settings).empty());
  }

  void play(const std::uint8_t* data, std::size_t size) {
    std::span input = std::as_bytes(std::span(data, size));
    while (input.size() >= 3) {
      const auto letter = static_cast<char>(input[0]);
      const auto body = input.subspan(3, std::min(little_16(input.subspan(1)), input.size() - 3));
      input = input.subspan(3 + body.size());
      if (letter == 'C') {
        connect({body.begin(), body.end()});
      } else if (rig_) {
        step(letter, {body.begin(), body.end()});
      }
    }
  }

 private:
  static std::size_t little_16(std::span<const std::byte> bytes) {
    return std::to_integer<std::size_t>(bytes[0]) | std::to_integer<std::size_t>(bytes[1]) << 8;
  }

  void connect(Message private_data) {
    rig_.reset();
    if (protocol_.recognises != nullptr) protocol_.recognises(private_data);
    protocols::OpenResult opening = protocol_.open(context_, private_data);
    IBRELAY_ASSERT(!opening.adapter == (opening.fault != nullptr));
    if (!opening.adapter) return;
    const protocols::Demand demand = protocol_.demand(context_.settings);
    const protocols::Shape& reserved = opening.follower ? demand.follower : demand.first;
    IBRELAY_ASSERT(opening.shape.request_slots <= reserved.request_slots &&
                   opening.shape.reply_slots <= reserved.reply_slots &&
                   opening.shape.staging_size <= reserved.staging_size);
    private_data_ = std::move(private_data);
    requests_.clear();
    checked_ = {};
    acknowledging_ = {true, true};
    adapter_ = std::make_unique<WatchedAdapter>(std::move(opening.adapter));
    rig_ = std::make_unique<StagedRig>(opening.shape, *adapter_);
  }

  void step(char letter, Message message) {
    switch (letter) {
      case 'A':
        if (adapter_->on_accept(message) != nullptr) return rig_.reset();
        break;
      case 'Q': rig_->arrive(Side::client, requests_.emplace_back(std::move(message))); break;
      case 'R': rig_->arrive(Side::server, message); break;
      case 'D': land(message); break;
      case 'c': acknowledging_.client = !acknowledging_.client; break;
      case 's': acknowledging_.server = !acknowledging_.server; break;
      case 'W': rig_->order(Step::drain); break;
      default: break;
    }
    for (const Side side : both_sides) {
      if (acknowledging_[side]) rig_->acknowledge(side);
    }
    for (; checked_.client != rig_->posted(Side::client).size(); ++checked_.client) {
      check_transfer(rig_->posted(Side::client)[checked_.client]);
    }
    for (; checked_.server != rig_->posted(Side::server).size(); ++checked_.server) {
      check_forwarded(rig_->posted(Side::server)[checked_.server].message);
    }
    for (const Fault& fault : rig_->faults) {
      IBRELAY_ASSERT(fault.kind != Fault::Kind::protocol || fault.detail != nullptr);
    }
  }

  [[nodiscard]] std::uint64_t offset_in_staging(const protocols::Region& region) const {
    return region.address - reinterpret_cast<std::uintptr_t>(rig_->staging().data());
  }

  void land(const Message& record) const {
    const protocols::Region& region = adapter_->last_staged;
    if (record.size() < 2 || region.length == 0) return;
    const auto copy = rig_->staging().subspan(offset_in_staging(region), region.length);
    const std::size_t offset = std::min(little_16(record), copy.size());
    std::copy_n(record.data() + 2, std::min(record.size() - 2, copy.size() - offset),
                copy.data() + offset);
  }

  /// The relay reads, writes and invalidates only what the client offered for that.
  void check_transfer(const StagedRig::Posted& work) const {
    if (work.request.opcode == IBV_WR_SEND) return;
    if (work.request.opcode == IBV_WR_SEND_WITH_INV) {
      IBRELAY_ASSERT(std::ranges::any_of(adapter_->offered, [&](const protocols::Region& region) {
        return region.invalidate && region.key == work.request.invalidate_rkey;
      }));
      return;
    }
    const bool pull = work.request.opcode == IBV_WR_RDMA_READ;
    IBRELAY_ASSERT(std::ranges::any_of(adapter_->offered, [&](const protocols::Region& region) {
      return region.pull == pull && region.key == work.request.wr.rdma.rkey &&
             region.address == work.request.wr.rdma.remote_addr &&
             work.buffer.size() <= region.length;
    }));
    const auto allows = [&](const Message& request) { return allows_(request, work); };
    IBRELAY_ASSERT(pull || allows_ == nullptr || std::ranges::any_of(requests_, allows));
  }

  /// The server is told of staging only. A second relay's adapter reads the request to find out.
  void check_forwarded(Message message) const {
    Message private_data = private_data_;
    const protocols::OpenResult next = protocol_.open(context_, private_data);
    std::vector<protocols::Region> named(next.shape.max_regions);
    // It may refuse a widened read of a discovery log as too long, and then lists no region.
    named.resize(next.adapter->on_request(message, named).region_count);
    for (const protocols::Region& region : named) {
      IBRELAY_ASSERT(region.key == StagedRig::staging_rkey &&
                     offset_in_staging(region) < next.shape.staging_size &&
                     region.length <= next.shape.staging_size - offset_in_staging(region));
    }
  }

  const protocols::Protocol& protocol_;
  protocols::AdapterContext context_;
  Allows allows_;
  Message private_data_;
  std::vector<Message> requests_;
  PerSide<std::size_t> checked_{};
  PerSide<bool> acknowledging_{};
  std::unique_ptr<WatchedAdapter> adapter_;
  std::unique_ptr<StagedRig> rig_;
};

}  // namespace ibrelay::worker::testing
