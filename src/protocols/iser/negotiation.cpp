#include "protocols/iser/negotiation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "protocols/mappings.hpp"

namespace ibrelay::protocols::iser {
namespace {

/// Parses a decimal or hexadecimal value. Returns nothing for another answer, such as "Reject".
std::optional<std::uint32_t> number_in(std::string_view text) {
  const bool is_hex = text.starts_with("0x") || text.starts_with("0X");
  if (is_hex) text.remove_prefix(2);
  std::uint32_t number = 0;
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, number, is_hex ? 16 : 10);
  return error == std::errc{} && end == last ? std::optional(number) : std::nullopt;
}

std::string at_most(std::string_view value, std::uint32_t limit) {
  return number_in(value).value_or(0) > limit ? std::to_string(limit) : std::string(value);
}

/// Lowers a value to what the relay supports. For each of these keys the lower of the two peers'
/// values applies, so it is safe to edit either peer's.
std::string limit_to_supported(std::string_view key, std::string_view value) {
  // The relay tracks the command window and the tasks for each connection, so a session must have
  // only one.
  if (key == "MaxConnections") return at_most(value, 1);
  if (key == "ErrorRecoveryLevel") return at_most(value, 0);
  if (key == "MaxRecvDataSegmentLength" || key == "InitiatorRecvDataSegmentLength" ||
      key == "TargetRecvDataSegmentLength") {
    return at_most(value, pdu::max_data);
  }
  return std::string(value);
}

/// Reads "192.0.2.1" or "[2001:db8::1]", each with an optional port.
std::optional<Address> portal_address(std::string_view text) {
  std::string_view host = text;
  std::uint32_t port = default_port;
  if (const std::size_t colon = text.rfind(':');
      colon != std::string_view::npos && !text.ends_with(']')) {
    host = text.substr(0, colon);
    port = number_in(text.substr(colon + 1)).value_or(0);
  }
  if (port == 0 || port > UINT16_MAX) return std::nullopt;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  // An IPv6 zone is dropped, because it names an interface of the target.
  return Address::from_numeric(host.substr(0, host.find('%')), static_cast<std::uint16_t>(port));
}

std::string portal_text(const Address& relay) {
  // An IPv6 zone is dropped, because it names an interface of the relay, which the initiator may
  // not have.
  std::string host = relay.host();
  host.resize(std::min(host.find('%'), host.size()));
  return relay.family() == AF_INET ? fmt::format("{}:{}", host, relay.port())
                                   : fmt::format("[{}]:{}", host, relay.port());
}

/// Returns how much text the target may send so that it still fits in `limit` once the relay's
/// addresses replace the target's. It lowers the limit as little as it can, because Linux's target
/// repeats entries when it splits a list across PDUs.
std::uint32_t max_length_before_edit(std::uint32_t limit, const AdapterContext& context) {
  if (!context.mappings) return limit;
  constexpr std::size_t frame = sizeof("TargetAddress=,1");
  std::size_t room = limit;
  for (const Address& backend : context.mappings->backends()) {
    if (const std::optional<Address> relay = relay_address_for(backend, context)) {
      room = std::min(
          room, limit * (frame + backend.host().size()) / (frame + portal_text(*relay).size()));
    }
  }
  return static_cast<std::uint32_t>(room);
}

}  // namespace

Negotiation::Edited Negotiation::edit_request(Bytes message) {
  return edit(message, unfinished_request_, &Negotiation::from_initiator, pdu::max_data);
}

Negotiation::Edited Negotiation::edit_reply(Bytes message) {
  const bool is_login = opcode_of(message) == (pdu::login | pdu::response_bit);
  return edit(message, unfinished_reply_, &Negotiation::from_target,
              is_login ? pdu::max_data : initiator_limit_);
}

Negotiation::Edited Negotiation::edit(Bytes message, std::string& unfinished, Rule rule,
                                      std::size_t limit) {
  const Bytes data = data_of(message);
  const std::string_view received(reinterpret_cast<const char*>(data.data()), data.size());
  std::string text = std::exchange(unfinished, {}).append(received);
  if ((pdu::flags.get(message) & pdu::text_continues) != 0) {
    // Keep an incomplete last pair for the next PDU. If there is no terminator, npos + 1 is zero.
    const std::size_t whole = text.rfind('\0') + 1;
    unfinished = text.substr(whole);
    text.resize(whole);
    if (unfinished.size() > pdu::max_data) return {.fault = "an iSCSI key's value is over 8KiB"};
  }

  std::string result;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view pair = rest.substr(0, rest.find('\0'));
    if (const std::size_t equals = pair.find('='); equals != std::string_view::npos) {
      result += pair.substr(0, equals + 1);
      result += (this->*rule)(pair.substr(0, equals), pair.substr(equals + 1));
    } else {
      result += pair;
    }
    result += rest.substr(pair.size(), 1);
    rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
  }
  if (result == received) return {};
  if (result.size() > limit) {
    return {.fault =
                "an iSCSI login or text PDU no longer fits once the relay has edited it; give the "
                "initiator a MaxRecvDataSegmentLength of 8192"};
  }

  const Bytes headers = message.first(data_offset(message));
  const auto bytes = std::as_bytes(std::span(result));
  edited_.assign(headers.begin(), headers.end());
  edited_.insert(edited_.end(), bytes.begin(), bytes.end());
  edited_.resize((edited_.size() + 3) / 4 * 4);
  pdu::data_length.set(edited_, static_cast<std::uint32_t>(result.size()));
  return {.message = edited_};
}

std::string Negotiation::from_initiator(std::string_view key, std::string_view value) {
  constexpr std::size_t max_name_length = 223;
  constexpr std::uint32_t min_data = 512;
  if (key == "InitiatorName") identity_.host = value.substr(0, max_name_length);
  if (key == "TargetName") identity_.subsystem = value.substr(0, max_name_length);
  if (key == "SessionType") identity_.is_discovery = value == "Discovery";
  if (key == "MaxRecvDataSegmentLength" || key == "InitiatorRecvDataSegmentLength") {
    initiator_limit_ = std::min(number_in(value).value_or(pdu::max_data), pdu::max_data);
    if (identity_.is_discovery) {
      return at_most(value, std::max(max_length_before_edit(initiator_limit_, context_), min_data));
    }
  }
  return limit_to_supported(key, value);
}

std::string Negotiation::from_target(std::string_view key, std::string_view value) {
  // The relay pulls a write's data before the target sees the command, so no Data-Out may follow.
  // The initiator's offer stays as it is, because a target need not answer a "Yes".
  if (key == "InitialR2T" && value == "No") return "Yes";
  if (key != "TargetAddress") return limit_to_supported(key, value);
  const std::string_view portal = value.substr(0, value.find(','));
  // The rest is the portal group's tag.
  return rewrite_portal(portal).append(value.substr(portal.size()));
}

std::string Negotiation::rewrite_portal(std::string_view portal) {
  constexpr std::size_t max_warnings = 16;
  const std::optional<Address> target = portal_address(portal);
  if (const auto relay = target ? relay_address_for(*target, context_) : std::nullopt) {
    return portal_text(*relay);
  }
  const std::string name = target ? target->to_string() : "a portal that is not an IP address";
  if (unrouted_.size() < max_warnings && unrouted_.insert(name).second) {
    warnings_.push_back(
        fmt::format("the iSCSI target lists {}, which has no route, so initiators will try to "
                    "reach it directly; add an iser route with that address as its `to`",
                    name));
  }
  return std::string(portal);
}

void Negotiation::report(AdapterEvents& events) {
  if (!identity_.host.empty() && !std::exchange(is_identified_, true)) {
    events.identify(identity_, nullptr);
  }
  for (std::string& warning : std::exchange(warnings_, {})) events.warn(std::move(warning));
}

}  // namespace ibrelay::protocols::iser
