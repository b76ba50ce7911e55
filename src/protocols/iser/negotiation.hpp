#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "protocols/iser/format.hpp"
#include "protocols/protocol.hpp"

namespace ibrelay::protocols::iser {

/// Edits the key=value pairs of login and text PDUs, so that the peers agree only on what the relay
/// supports, and so that the target lists the relay's addresses instead of its own.
class Negotiation {
 public:
  struct Edited {
    /// The whole new message, valid until the next call. Empty if nothing has changed.
    std::span<const std::byte> message;
    const char* fault = nullptr;
  };

  explicit Negotiation(AdapterContext context) : context_(std::move(context)) {}

  Edited edit_request(Bytes message);
  Edited edit_reply(Bytes message);
  /// Reports the initiator's identity, and any warnings, that the edits so far have found.
  void report(AdapterEvents& events);

 private:
  /// Returns the new value for a key.
  using Rule = std::string (Negotiation::*)(std::string_view key, std::string_view value);

  Edited edit(Bytes message, std::string& unfinished, Rule rule, std::size_t limit);
  std::string from_initiator(std::string_view key, std::string_view value);
  std::string from_target(std::string_view key, std::string_view value);
  std::string rewrite_portal(std::string_view portal);

  AdapterContext context_;
  /// The start of a pair that the next PDU in that direction completes.
  std::string unfinished_request_;
  std::string unfinished_reply_;
  std::vector<std::byte> edited_;
  /// The longest data segment that the initiator accepts.
  std::uint32_t initiator_limit_ = pdu::max_data;

  Identity identity_;
  bool is_identified_ = false;
  std::set<std::string> unrouted_;
  std::vector<std::string> warnings_;
};

}  // namespace ibrelay::protocols::iser
