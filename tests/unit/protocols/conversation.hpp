#pragma once

#include <utility>

#include "messages.hpp"
#include "protocols/protocol.hpp"

namespace ibrelay::protocols::testing {

inline constexpr std::uint32_t staging_key = 0x5a5b5c5d;
inline constexpr std::uint64_t staging_address = 0x00007f0000000000;

/// A request and its reply, with everything that the adapter did to them.
struct Exchange {
  Request request;
  /// The request as the server receives it.
  Message forwarded;
  std::vector<Region> regions;
  /// What `forwarded` should name in place of `regions`. Empty if they would not fit.
  std::vector<Region> copies;
  std::vector<Message> staged;

  /// The reply as the client receives it.
  Message reply;
  std::vector<std::uint32_t> pushes;
};

inline void replace(Message& message, std::span<const std::byte> replacement) {
  if (!replacement.empty()) message = Message(replacement.begin(), replacement.end());
}

/// Calls one adapter as the data path does. Each buffer is an allocation of its own, so that
/// AddressSanitizer sees any access beyond it.
class Conversation final : public AdapterEvents {
 public:
  Conversation(const Protocol& protocol, const AdapterContext& context, Message offered)
      : private_data(std::move(offered)), opening(protocol.open(context, private_data)) {}

  Exchange ask(Message message) const {
    Exchange exchange{.forwarded = std::move(message)};
    exchange.regions.resize(opening.shape.max_regions);
    exchange.request = opening.adapter->on_request(exchange.forwarded, exchange.regions);
    exchange.regions.resize(exchange.request.region_count);
    replace(exchange.forwarded, exchange.request.replacement);

    std::uint64_t used = 0;
    for (const Region& region : exchange.regions) {
      exchange.copies.push_back({staging_address + used, staging_key, region.length, region.pull});
      used += (std::uint64_t{region.length} + staging_alignment - 1) / staging_alignment *
              staging_alignment;
    }
    if (used > opening.shape.staging_size) exchange.copies.clear();
    for (const Region& copy : exchange.copies) exchange.staged.emplace_back(copy.length);
    if (!exchange.copies.empty()) opening.adapter->rewrite(exchange.forwarded, exchange.copies);
    return exchange;
  }

  /// Returns the adapter's local reply to the client, which is empty if the request is forwarded.
  Message inspect(Exchange& exchange) {
    const std::vector<Bytes> staged(exchange.staged.begin(), exchange.staged.end());
    return part(exchange.forwarded, 0, opening.adapter->inspect(exchange.forwarded, staged, *this));
  }

  /// Returns the adapter's follow-up request to the server, which is empty if there is none.
  Message follow_up(Exchange& exchange, Message reply) const {
    if (opening.adapter->on_reply(reply).action != Reply::Action::follow_up) return {};
    reply.resize(opening.shape.reply_size);
    const std::vector<Bytes> staged(exchange.staged.begin(), exchange.staged.end());
    return part(reply, 0, opening.adapter->follow_up(reply, staged));
  }

  /// Returns the fault, which is empty if there is none.
  std::string answer(Exchange& exchange, Message reply) {
    exchange.reply = std::move(reply);
    const Reply verdict = opening.adapter->on_reply(exchange.reply);
    if (verdict.action == Reply::Action::fail) return verdict.fault;
    replace(exchange.reply, verdict.replacement);
    const bool pushes_all = verdict.action == Reply::Action::push_all;
    if ((verdict.action != Reply::Action::finish && !pushes_all) ||
        verdict.id != exchange.request.id) {
      return "it does not answer this request";
    }
    const std::vector<Bytes> staged(exchange.staged.begin(), exchange.staged.end());
    exchange.pushes.clear();
    for (const Region& region : exchange.regions)
      exchange.pushes.push_back(pushes_all && !region.pull ? region.length : 0);
    if (pushes_all) return "";
    const char* fault =
        opening.adapter->finish(exchange.reply,
                                {exchange.request.request_context, exchange.regions, staged,
                                 exchange.pushes, exchange.request.io_stats},
                                *this);
    return fault != nullptr ? fault : "";
  }

  /// Returns the fault for which the request closes the connection; empty if it does not.
  [[nodiscard]] std::string fault_of(Message message) const {
    const Request request = ask(std::move(message)).request;
    return request.action == Request::Action::fail ? request.fault : "";
  }

  void set_group_id(std::uint32_t id) override { group_ids.push_back(id); }
  void limit_spare_followers(std::uint32_t count) override { spare_followers = count; }
  void release_followers() override { ++follower_releases; }
  void identify(Identity identity, const char* why) override {
    identities.push_back(std::move(identity));
    denial = why != nullptr ? why : "";
  }
  void abandon(std::uint32_t id) override { abandoned.push_back(id); }
  void warn(std::string text) override { warnings.push_back(std::move(text)); }
  void warn_once(std::string text) override { route_warnings.push_back(std::move(text)); }

  /// The client's private data as the server receives it.
  Message private_data;
  OpenResult opening;
  std::vector<std::uint32_t> group_ids;
  int follower_releases = 0;
  std::vector<Identity> identities;
  std::string denial;
  std::vector<std::uint32_t> abandoned;
  std::vector<std::string> warnings;
  std::vector<std::string> route_warnings;
  std::optional<std::uint32_t> spare_followers;
};

}  // namespace ibrelay::protocols::testing

namespace ibrelay::protocols {

inline bool operator==(const Region& one, const Region& other) {
  return one.address == other.address && one.key == other.key && one.length == other.length &&
         one.pull == other.pull;
}

}  // namespace ibrelay::protocols
