// A multicast group of one fabric, repeated on the other. `listen` and `to` are the groups.

#include "config/addresses.hpp"
#include "kinds/bridge/bridge.hpp"
#include "kinds/bridge/keys.hpp"
#include "kinds/bridge/settings.hpp"

namespace ibrelay::kinds::bridge {
namespace {

using config::Route;

class Kind final : public control::RouteKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    return {{{.protocol = "datagrams",
              .kind_settings = config::KindSettings::of(Settings()),
              .window = worker::DatagramCircuit::default_window},
             keys()}};
  }
  [[nodiscard]] bool claims(const config::Endpoint& listen) const override {
    return config::is_multicast(listen);
  }
  [[nodiscard]] std::string_view why_no_sibling_key() const override {
    return "means nothing for a bridge of multicast groups; remove it";
  }
  void check(const config::Node& node, const Route& route,
             config::Problems& problems) const override {
    require_sources(node, route, problems);
  }
  void check_addresses(std::span<const Route* const> routes,
                       config::Problems& problems) const override {
    check_groups(routes, problems);
  }
  void look_up_names(Route& route, config::Problems& problems) const override {
    std::optional<config::Endpoint>& source = route.kind_settings.as<Settings>().listen_source;
    if (source) look_up_name(*source, family_of(route.listen), problems);
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return std::nullopt;
  }
  [[nodiscard]] config::CaptureFile capture(const Route& route) const override {
    return settings_of(route).capture;
  }
  [[nodiscard]] Wording wording() const override { return {"bridge", "window", "window"}; }
  [[nodiscard]] OneSided one_sided() const override { return OneSided::impossible; }
  [[nodiscard]] std::string describe_size_limit(const Route& /*route*/) const override {
    return "the largest MTU";
  }

  [[nodiscard]] control::Cost cost_per_client(const Route& route) const override {
    return control::cost_of(worker::DatagramCircuit::footprint_for(route.window));
  }
  [[nodiscard]] QpDemand largest_qp(const Route& route) const override {
    return {IBV_QPT_UD, worker::DatagramCircuit::depths_for(route.window)};
  }
  [[nodiscard]] std::vector<config::Endpoint> bound_addresses(const Route& route) const override {
    return {settings_of(route).listen_source.value_or(config::Endpoint()),
            route.backends.front().source.value_or(config::Endpoint())};
  }
  [[nodiscard]] std::unique_ptr<control::Session> make_session(
      const control::SessionOrigin& origin, control::Ticket ticket,
      const cm::Requested& /*request*/) const override {
    return std::make_unique<Bridge>(origin, std::move(ticket));
  }
};

}  // namespace

const control::RouteKind& kind() {
  static const Kind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::bridge
