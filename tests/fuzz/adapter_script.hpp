#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>

#include "../unit/protocols/conversation.hpp"

// Plays a fuzzer's input to an adapter as both of its peers. The input is a list of records, each
// a letter, a little-endian 16-bit length and that many bytes:
//
//   C  a client connects, with this private data      Q  it sends this request
//   A  the server accepts, with this private data     R  it sends this reply
//   D  data lands in the last request's first staged copy: a 16-bit offset, then the bytes
namespace ibrelay::protocols::testing {

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

class AdapterScript {
 public:
  /// A protocol's own check of a finished exchange, given the request as the client sent it.
  using Audit = void (*)(const Message& request, const Exchange& exchange);

  AdapterScript(std::string_view name, Surroundings surroundings, Audit audit = nullptr)
      : protocol_(*find(name)), surroundings_(std::move(surroundings)), audit_(audit) {
    require(protocol_.check(surroundings_.settings).empty(), "the settings are allowed");
  }

  void play(const std::uint8_t* data, std::size_t size) {
    std::span input = std::as_bytes(std::span(data, size));
    while (input.size() >= 3) {
      const auto letter = static_cast<char>(input[0]);
      const auto body = input.subspan(3, std::min(little_16(input.subspan(1)), input.size() - 3));
      input = input.subspan(3 + body.size());
      const Message message(body.begin(), body.end());
      if (letter == 'C') {
        connect(message);
      } else if (conversation_ && !step(letter, message)) {
        conversation_.reset();
      }
    }
  }

 private:
  struct Outstanding {
    Message request;
    Exchange exchange;
  };

  static std::size_t little_16(std::span<const std::byte> bytes) {
    return std::to_integer<std::size_t>(bytes[0]) | std::to_integer<std::size_t>(bytes[1]) << 8;
  }

  void connect(const Message& private_data) {
    if (protocol_.recognises != nullptr) protocol_.recognises(private_data);
    outstanding_.clear();
    conversation_ = std::make_unique<Conversation>(protocol_, surroundings_, private_data);
    const Opening& opening = conversation_->opening;
    require(!opening.adapter == (opening.fault != nullptr), "a rejection has a reason");
    const Demand demand = protocol_.demand(surroundings_.settings);
    const Shape& reserved = opening.follower ? demand.follower : demand.first;
    require(opening.shape.request_slots <= reserved.request_slots &&
                opening.shape.reply_slots <= reserved.reply_slots &&
                opening.shape.staging_size <= reserved.staging_size,
            "a connection takes no more than was reserved");
    if (!opening.adapter) conversation_.reset();
  }

  /// Each returns whether the connection stays open.
  bool step(char letter, Message message) {
    switch (letter) {
      case 'A': return conversation_->opening.adapter->on_accept(message) == nullptr;
      case 'Q': return request(message);
      case 'R': return reply(message);
      case 'D': land(message); return true;
      default: return true;
    }
  }

  bool request(const Message& message) {
    Exchange exchange = conversation_->ask(message);
    const Request request = exchange.request;
    require((request.action == Request::Action::fail) == (request.fault != nullptr),
            "a failure has a reason");
    if (request.action != Request::Action::track) return request.fault == nullptr;
    require(request.region_count <= conversation_->opening.shape.max_regions, "regions are few");
    if (exchange.copies.size() != exchange.regions.size()) return false;
    check_forwarded(exchange);
    last_id_ = request.id;
    return outstanding_.try_emplace(request.id, Outstanding{message, std::move(exchange)}).second;
  }

  /// Reads the request again, as a second relay behind this one would.
  void check_forwarded(const Exchange& exchange) const {
    const Conversation next(protocol_, surroundings_, conversation_->private_data);
    Message message = exchange.forwarded;
    std::vector<Region> named(next.opening.shape.max_regions);
    const Request request = next.opening.adapter->on_request(message, named);
    // A widened read can be too long to pass a second time.
    if (request.action == Request::Action::fail) return;
    require(request.region_count == exchange.copies.size(), "the server gets as many regions");
    for (std::size_t i = 0; i < exchange.copies.size(); ++i) {
      named[i].pull = exchange.copies[i].pull;
      require(named[i].length != 0, "no region is empty");
      require(named[i] == exchange.copies[i], "the server is told of staged copies only");
    }
  }

  void land(const Message& record) {
    const auto last = outstanding_.find(last_id_);
    if (record.size() < 2 || last == outstanding_.end()) return;
    if (last->second.exchange.staged.empty()) return;
    Message& copy = last->second.exchange.staged[0];
    const std::size_t offset = std::min(little_16(record), copy.size());
    std::copy_n(record.data() + 2, std::min(record.size() - 2, copy.size() - offset),
                copy.data() + offset);
  }

  bool reply(Message message) {
    const Reply verdict = conversation_->opening.adapter->on_reply(message);
    require((verdict.action == Reply::Action::fail) == (verdict.fault != nullptr),
            "a failure has a reason");
    if (verdict.action != Reply::Action::finish) return verdict.fault == nullptr;
    auto answered = outstanding_.extract(verdict.id);
    if (answered.empty()) return false;
    Exchange& exchange = answered.mapped().exchange;
    if (!conversation_->answer(exchange, message).empty()) return false;
    for (std::size_t i = 0; i < exchange.regions.size(); ++i) {
      const Region& region = exchange.regions[i];
      require(exchange.pushes[i] <= (region.pull ? 0 : region.length),
              "a push stays within memory that was offered for writing");
    }
    if (audit_ != nullptr) audit_(answered.mapped().request, exchange);
    return true;
  }

  const Protocol& protocol_;
  Surroundings surroundings_;
  Audit audit_;
  std::unique_ptr<Conversation> conversation_;
  std::map<std::uint32_t, Outstanding> outstanding_;
  std::uint32_t last_id_ = 0;
};

}  // namespace ibrelay::protocols::testing
