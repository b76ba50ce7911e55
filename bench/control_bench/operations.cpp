#include <nlohmann/json.hpp>

#include "admin/server/relay_service.hpp"
#include "admin_requests.hpp"
#include "benchmarks.hpp"
#include "config/changes.hpp"
#include "rig.hpp"

namespace ibrelay::bench {
namespace {

using admin::Json;

class Operations {
 public:
  Operations(std::string protocol, std::size_t routes, std::size_t connections)
      : protocol_(std::move(protocol)),
        routes_(routes),
        connections_(connections),
        rig_(connections) {}

  void measure() {
    check();
    Rig::Engine& engine =
        rig_.start_engine([source = file("route")] { return config::load(source); });
    rig_.meter.report("start", routes_);
    connect(engine, "connect");
    admin::RelayService service(engine.relay, {});
    measure_views(rig_, engine, connections_, connections_);
    reload(engine, service);
    close(engine);
    connect(engine, "reconnect");
    measure_upgrade(
        rig_, engine, [source = file("other")] { return config::load(source); }, routes_);
    measure_drain(rig_, engine, connections_);
    require(rig_.fabric.take_violations().empty(), "the relay broke a rule of verbs");
  }

 private:
  [[nodiscard]] config::Source file(std::string_view names) const {
    std::string text = "routes:\n";
    for (std::size_t index = 0; index < routes_; ++index) {
      text += fmt::format(
          "- {{name: {}{}, protocol: {}, listen: '{}:{}', to: '{}:{}', allow: 198.18.0.0/16{}}}\n",
          names, index, protocol_, model::front_address, model::first_route_port + index,
          model::server_address(0), model::server_port,
          protocol_ == "messages" ? ", window: 8, max_message_size: 256" : ", source: 198.19.0.1");
    }
    return {"relay.yaml", text};
  }

  /// Makes the calls that `ibrelay check` makes, and then those of `check --diff`.
  void check() {
    const config::Source source = file("route");
    std::string yaml;
    rig_.meter.run([&] {
      const config::Config config = config::read(source);
      const control::Cost limits = control::limits_of(config, rig_.limits);
      yaml = config::to_yaml(config);
      const control::Reserves reserves(config, limits);
      for (const config::Route& route : config.routes) {
        require(control::fit(route, reserves.left_for(route)).clients != 0, "a route has no room");
      }
      require(control::explain_shortage(config, rig_.limits).empty(), "the routes do not fit");
    });
    rig_.meter.report("check", routes_);
    const config::Source renamed = file("other");
    rig_.meter.run([&] {
      require(config::describe_changes(yaml, config::read(renamed)).size() == routes_,
              "not every new name was noticed");
    });
    rig_.meter.report("diff", routes_);
  }

  /// Each client has an address of its own. They come 100 at a time, to each route in turn.
  void connect(Rig::Engine& engine, std::string_view name) {
    constexpr std::size_t at_once = 100;
    clients_.clear();
    for (std::size_t up = 0; up < connections_;) {
      while (clients_.size() < std::min(up + at_once, connections_)) {
        const auto port = model::first_route_port + clients_.size() % routes_;
        const model::Dialling dialling{.port = static_cast<std::uint16_t>(port),
                                       .client = clients_.size()};
        clients_.push_back(rig_.converse({}, {}, dialling).client);
      }
      rig_.await("a connect", [&] {
        while (up < clients_.size() && clients_[up]->is_established()) ++up;
        return up == clients_.size();
      });
    }
    rig_.settle();
    require(engine.relay.status(true).connections.size() == connections_, "connections ended");
    rig_.meter.report(name, connections_);
  }

  void reload(Rig::Engine& engine, admin::RelayService& service) {
    for (const auto& [name, source] :
         {std::pair("reload", file("route")), {"rename", file("other")}}) {
      rig_.ask(engine, [&service, &next = source] { service.reload(next); });
      rig_.meter.report(name, routes_);
    }
  }

  void close(Rig::Engine& engine) {
    for (std::size_t index = 0; index < clients_.size(); ++index) {
      clients_[index]->leave(model::Peer::Departure::disconnect,
                             index * std::chrono::microseconds(100));
    }
    rig_.await("the last disconnect", [&] { return clients_.back()->has_ended(); });
    rig_.settle();
    require(engine.relay.status(true).connections.empty(), "connections stayed open");
    rig_.meter.report("close", connections_);
  }

  std::string protocol_;
  std::size_t routes_;
  std::size_t connections_;
  Rig rig_;
  std::vector<model::Peer*> clients_;
};

}  // namespace

void measure_operations(const std::string& protocol, std::size_t routes, std::size_t connections) {
  Operations(protocol, routes, connections).measure();
}

}  // namespace ibrelay::bench
