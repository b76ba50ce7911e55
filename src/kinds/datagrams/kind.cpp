// Unreliable datagrams between clients and servers that find each other through rdma_cm.

#include "config/shared_keys.hpp"
#include "kinds/datagrams/flow.hpp"
#include "kinds/datagrams/settings.hpp"

namespace ibrelay::kinds::datagrams {
namespace {

using config::Route;

class Kind final : public control::RouteKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    using namespace std::chrono_literals;
    const config::Keys<Route> own{
        config::window_key(),
        config::kind_field("idle_timeout", &Settings::idle_timeout,
                           config::duration_between(1s, 24h),
                           "How long a flow may be silent before it expires"),
        config::kind_field("translate_immediate", &Settings::translate_immediate,
                           config::true_or_false(),
                           "Whether immediate data that equals the sender's QP number is replaced "
                           "by the relay's QP number. `udaddy` needs this")};
    return {{{.protocol = "datagrams",
              .kind_settings = config::KindSettings::of(Settings()),
              .window = worker::DatagramCircuit::default_window},
             config::joined({own, config::client_keys(), config::capture_keys<Settings>()})}};
  }
  [[nodiscard]] std::string_view why_no_sibling_key() const override {
    return "is only for a bridge, whose listen and to are multicast groups; remove it";
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return config::PortSpace::datagram;
  }
  [[nodiscard]] config::CaptureFile capture(const Route& route) const override {
    return settings_of(route).capture;
  }
  [[nodiscard]] Wording wording() const override { return {"flows", "window", "window"}; }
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
  [[nodiscard]] std::unique_ptr<control::Session> make_session(
      const control::SessionOrigin& origin, control::Ticket ticket,
      const cm::Requested& request) const override {
    return std::make_unique<Flow>(origin, std::move(ticket), request);
  }
};

}  // namespace

const control::RouteKind& kind() {
  static const Kind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::datagrams
