// Reliable connections whose sends cross as they are.

#include <fmt/core.h>

#include "config/shared_keys.hpp"
#include "control/session/connection.hpp"
#include "datapath/messages/message_circuit.hpp"
#include "kinds/messages/settings.hpp"

namespace ibrelay::kinds::messages {
namespace {

using config::Route;

datapath::MessageCircuit::Shape shape_of(const Route& route) {
  return {route.window, settings_of(route).max_message_size};
}

class MessageConnection final : public control::Connection {
 public:
  using Connection::Connection;

 private:
  std::unique_ptr<datapath::Circuit> make_circuit(const cm::Resolved& server) override {
    return std::make_unique<datapath::MessageCircuit>(id_, open_ends(server, Spread::two_workers),
                                                      shape_of(settings()));
  }
};

class Kind final : public control::RouteKind {
  [[nodiscard]] std::vector<config::Preset> presets() const override {
    const config::Keys<Route> buffers{
        config::kind_field("max_message_size", &Settings::max_message_size,
                           config::size_between(1, 1U << 30), "The largest message"),
        config::window_key()};
    return {{{.protocol = "messages", .kind_settings = config::KindSettings::of(Settings())},
             config::joined({buffers, config::reliable_keys(), config::client_keys()})}};
  }
  [[nodiscard]] std::optional<config::PortSpace> port_space() const override {
    return config::PortSpace::reliable;
  }
  [[nodiscard]] Wording wording() const override {
    return {"connections", "window or max_message_size", "window"};
  }
  [[nodiscard]] OneSided one_sided() const override { return OneSided::refused; }
  [[nodiscard]] std::string describe_size_limit(const Route& route) const override {
    return fmt::format("max_message_size ({} bytes); raise it",
                       settings_of(route).max_message_size);
  }

  [[nodiscard]] control::Cost cost_per_client(const Route& route) const override {
    return control::cost_of(datapath::MessageCircuit::footprint(shape_of(route)));
  }
  [[nodiscard]] QpDemand largest_qp(const Route& route) const override {
    return {IBV_QPT_RC, datapath::MessageCircuit::depths_for(route.window)};
  }
  [[nodiscard]] std::unique_ptr<control::Session> make_session(
      const control::SessionOrigin& origin, control::Ticket ticket,
      const cm::Requested& request) const override {
    return std::make_unique<MessageConnection>(origin, std::move(ticket), request);
  }
};

}  // namespace

const control::RouteKind& kind() {
  static const Kind descriptor;
  return descriptor;
}

}  // namespace ibrelay::kinds::messages
