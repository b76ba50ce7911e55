#include "admin_requests.hpp"

#include <nlohmann/json.hpp>

#include "admin/server/relay_service.hpp"
#include "admin/status/slow_side.hpp"
#include "admin/views/metrics.hpp"
#include "admin/views/status_text.hpp"
#include "supervisor/handover_json.hpp"

namespace ibrelay::bench {

void measure_views(Rig& rig, Rig::Engine& engine, std::size_t clients, std::size_t connections) {
  using admin::Json;
  admin::RelayService service(engine.relay, {});
  const auto view = [&](std::string_view name, bool listed, auto render) {
    rig.ask(engine, [&] {
      Json status = service.handle({{"command", "status"}, {"connections", listed}});
      require(status.at("clients").size() == clients, "the status lacks clients");
      admin::SlowSideDetector().annotate(status);
      require(!render(status).empty(), "a view is empty");
    });
    rig.meter.report(name, connections);
  };
  rig.ask(engine, [&] {
    require(service.memory().at("memory").at("used_bytes") > 0, "no memory is in use");
  });
  rig.meter.report("memory", 1);
  view("metrics", false, admin::to_metrics);
  view("top", false, [](const Json& sent) {
    using enum admin::Ranking::Subject;
    const Json status = Json::parse(admin::to_line(sent));
    const std::array<admin::Ranking, 4> rankings{{{route}, {backend}, {client}, {job}}};
    return admin::to_ranking_text(status, status, rankings);
  });
  view("status", true, [](const Json& sent) {
    const Json status = Json::parse(admin::to_line(sent));
    return admin::to_status_text(status, status, 20);
  });
}

void measure_upgrade(Rig& rig, Rig::Engine& engine, const std::function<config::Config()>& load,
                     std::size_t count) {
  admin::RelayService service(engine.relay, {});
  control::Handover handover;
  rig.ask(engine, [&] {
    const std::string line = admin::to_line(supervisor::to_json(service.handover()));
    handover = supervisor::handover_from(admin::Json::parse(line));
  });
  rig.start_engine(load, handover);
  require(engine.relay.phase() == control::Relay::Phase::retiring, "the old engine serves on");
  rig.meter.report("upgrade", count);
}

void measure_drain(Rig& rig, Rig::Engine& engine, std::size_t connections) {
  admin::RelayService service(engine.relay, {});
  rig.ask(engine, [&] {
    service.handle({{"command", "drain"}, {"deadline_seconds", 1 + connections / 2000}});
  });
  rig.await("the drain", [&] { return engine.relay.phase() == control::Relay::Phase::stopped; });
  rig.meter.report("drain", connections);
}

}  // namespace ibrelay::bench
