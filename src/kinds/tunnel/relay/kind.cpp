// A tunnel, which carries the verbs of programs that run under `ibrelay exec`.

#include <fmt/core.h>

#include "config/addresses.hpp"
#include "kinds/tunnel/relay/call.hpp"
#include "kinds/tunnel/relay/keys.hpp"
#include "kinds/tunnel/relay/pair.hpp"

namespace ibrelay::kinds::tunnel {
namespace {

using config::Route;

class Kind final : public control::RouteKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    return {{{.protocol = "tunnel",
              .kind_settings = config::KindSettings::of(Settings()),
              .window = 128},
             keys()}};
  }
  [[nodiscard]] std::string_view why_no_address_keys() const override {
    return "means nothing for protocol tunnel, which has no backends; remove it, and give between";
  }
  void require_keys(const config::Node& node, const Route& route,
                    config::Problems& problems) const override {
    check_required_keys(node, route, problems);
  }
  void check_addresses(std::span<const Route* const> routes,
                       config::Problems& problems) const override {
    for (const Route* route : routes) check_fabrics(*route, problems);
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return config::PortSpace::reliable;
  }
  [[nodiscard]] const config::Endpoint* second_listen(const Route& route) const override {
    return &settings_of(route).second_listen;
  }
  void look_up_names(Route& route, config::Problems& problems) const override {
    look_up_name(route.kind_settings.as<Settings>().second_listen, AF_UNSPEC, problems);
  }
  /// Each host's link has a completion channel.
  [[nodiscard]] bool uses_open_files() const override { return true; }
  [[nodiscard]] Wording wording() const override {
    return {"pairs of QPs", "staging_size or window", "window"};
  }
  [[nodiscard]] OneSided one_sided() const override { return OneSided::impossible; }
  [[nodiscard]] std::string describe_size_limit(const Route& /*route*/) const override {
    return "the longest message of a companion";
  }

  [[nodiscard]] control::Cost cost_per_client(const Route& route) const override {
    const wire::Offer largest{.depth = route.window};
    return Pair::cost({largest, largest}, route);
  }
  [[nodiscard]] QpDemand largest_qp(const Route& route) const override {
    return {IBV_QPT_RC, worker::CompanionCircuit::depths(route.window)};
  }

  std::variant<control::Claim, control::Refusal> examine(
      const cm::Requested& request, const control::Routes& /*routes*/,
      control::Ticket& /*ticket*/) const override {
    const auto hello = wire::parse_private_data<wire::Hello>(request.data.bytes());
    // Only a process that has a link can complete a call.
    if (!hello) return control::Claim{control::cost_of({}), {}, control::DuringDrain::admitted};
    if (hello->version == wire::version) {
      return control::Claim{HostLink::cost(),
                            {},
                            hello->replaces_link != 0 ? control::DuringDrain::admitted
                                                      : control::DuringDrain::refused};
    }
    const control::CloseReason why{control::Reason::protocol_error,
                                   wire::explain_versions(hello->version, wire::version)};
    return control::Refusal{why, rejection_for(why)};
  }
  [[nodiscard]] cm::PrivateData explain_refusal(const Route& route, const cm::Requested& request,
                                                const control::CloseReason& why) const override {
    control::CloseReason advice = why;
    if (why.code == control::Reason::draining) {
      advice.detail = "it is draining, and takes no new process";
    } else if (why.code != control::Reason::denied) {
      return rejection_for(why);
    } else if (const worker::Side other = opposite(side_of(request.point, route));
               is_allowed_on(other, request.peer, route)) {
      advice.detail = wrong_side_advice(address_on(other, route));
    } else if (!control::is_allowed(request.peer, route)) {
      advice.detail =
          fmt::format("{} is denied; on the relay, add it to allow, and remove it from deny",
                      request.peer.host());
    }
    return rejection_for(advice, why.code == control::Reason::denied ? EACCES : 0);
  }
  [[nodiscard]] std::unique_ptr<control::Session> make_session(
      const control::SessionOrigin& origin, control::Ticket ticket,
      const cm::Requested& request) const override {
    if (wire::parse_private_data<wire::Hello>(request.data.bytes())) {
      return std::make_unique<HostLink>(origin, std::move(ticket), request);
    }
    return std::make_unique<Call>(origin, std::move(ticket), request);
  }
};

}  // namespace

const control::RouteKind& kind() {
  static const Kind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::tunnel
