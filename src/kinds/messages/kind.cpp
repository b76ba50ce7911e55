// Reliable connections whose sends are forwarded unchanged.

#include <fmt/core.h>

#include "config/shared_keys.hpp"
#include "kinds/messages/session.hpp"
#include "kinds/messages/settings.hpp"
#include "protocols/rsockets.hpp"

namespace ibrelay::kinds::messages {
namespace {

using config::Route;
using control::CloseReason;
using control::Reason;

/// Why this kind cannot carry the client that sent this private data, if the data shows that.
std::optional<CloseReason> needs_one_sided(std::span<const std::byte> private_data) {
  constexpr std::string_view limitation = "protocol: messages carries no one-sided traffic";
  for (const protocols::Protocol* protocol : protocols::all()) {
    if (protocol->recognises == nullptr || !protocol->recognises(private_data)) continue;
    return CloseReason{Reason::one_sided,
                       fmt::format("the client speaks {0}, and {1}; set protocol: {0}",
                                   protocol->name, limitation)};
  }
  if (!protocols::is_rsockets(private_data)) return std::nullopt;
  return CloseReason{
      Reason::one_sided,
      fmt::format("the client uses rsockets, which writes into its peer's memory; {}, "
                  "and no adapter carries rsockets; run both ends under ibrelay exec, "
                  "with protocol: tunnel",
                  limitation)};
}

class Kind final : public control::RouteKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    const config::Keys<Route> buffers{
        config::kind_field("max_message_size", &Settings::max_message_size,
                           config::size_between(1, 1U << 30),
                           "The largest message, which is also the size of each receive buffer. A "
                           "larger message ends its connection"),
        config::window_key(),
        config::kind_field("min_window", &Settings::min_window,
                           config::or_word("auto", config::number_between(1, 16384)),
                           "The window that a connection has until its sender is busy. `auto` is "
                           "as many buffers as fill 256 KiB, and at least 4"),
        config::kind_field("max_inline_size", &Settings::max_inline_size,
                           config::or_word("off", config::size_between(1, 256)),
                           "The largest message that is sent inline. That saves some latency, but "
                           "the CPU then copies the payload, so each core carries less"),
        config::kind_field("lanes", &Settings::lanes,
                           config::word_among({"auto", "together", "apart"}),
                           "Whether the two directions of a connection share a worker. `together` "
                           "costs the least CPU, and `apart` uses two workers. `auto` is `apart` "
                           "while those workers have at most one other connection")};
    return {{{.protocol = "messages", .kind_settings = config::KindSettings::of(Settings())},
             config::joined(
                 {buffers, config::reliable_keys(), config::client_keys(), config::share_keys()})}};
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return config::PortSpace::reliable;
  }
  [[nodiscard]] bool has_health_check(const Route& /*route*/) const override { return true; }
  [[nodiscard]] Wording wording() const override {
    return {"connections", "window or max_message_size", "window"};
  }
  [[nodiscard]] OneSided one_sided() const override { return OneSided::refused; }
  [[nodiscard]] std::string describe_size_limit(const Route& route) const override {
    return fmt::format("max_message_size ({} bytes); raise it",
                       settings_of(route).max_message_size);
  }

  [[nodiscard]] control::Cost cost_per_client(const Route& route) const override {
    return control::cost_of(worker::MessageCircuit::footprint(shape_of(route)));
  }
  [[nodiscard]] LeaseSizes lease_sizes(const Route& route) const override {
    return {.per_connection = 2 * worker::MessageCircuit::largest_lease(shape_of(route))};
  }
  [[nodiscard]] QpDemand largest_qp(const Route& route) const override {
    return {IBV_QPT_RC,
            worker::MessageCircuit::depths_for(route.window, shape_of(route).inline_size)};
  }

  std::variant<control::Claim, control::Refusal> examine(const cm::Requested& request,
                                                         const control::Routes& routes,
                                                         control::Ticket& ticket) const override {
    // Reject a one-sided client now. Once connected, it would wait a minute, or for ever, for a
    // transfer that had failed.
    if (const auto refusal = needs_one_sided(request.data.bytes())) {
      return control::Refusal{*refusal};
    }
    return control::RouteKind::examine(request, routes, ticket);
  }
  [[nodiscard]] std::unique_ptr<control::Session> make_session(
      const control::SessionOrigin& origin, control::Ticket ticket,
      const cm::Requested& request) const override {
    return std::make_unique<MessageSession>(origin, std::move(ticket), request);
  }
};

}  // namespace

const control::RouteKind& kind() {
  static const Kind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::messages
