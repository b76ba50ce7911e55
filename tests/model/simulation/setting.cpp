// The hardware, timing and configuration that a seed chooses.

#include "simulation/simulation.hpp"

namespace ibrelay::model {

Layout Simulation::draw_layout(Random& dice) {
  using enum Layout::Cabling;
  return {.cabling = dice.pick({two_devices, two_devices, two_ports, one_port}),
          // A small limit makes a few connections need several CQs.
          .device = {.max_cqe = dice.pick({400, 32767})},
          .other_cards = dice.pick<worker::PerSide<std::optional<Card>>>(
              {{}, {}, {generic_card, {}}, {{}, generic_card}}),
          .servers = dice.pick({1U, 1U, 2U, 3U}),
          .clients = 2};
}

void Simulation::draw_timing() {
  world_.fabric.timing() = {.wire = dice_.pick<Duration>({200ns, 2us, 5us}),
                            .acknowledgement = dice_.pick<Duration>({200ns, 4us, 50us}),
                            .flush = dice_.pick<Duration>({0us, 20us, 5ms}),
                            .cm = dice_.pick<Duration>({1us, 10us, 50us}),
                            .advance_in_call_percent = dice_.pick({0U, 20U, 90U})};
  world_.scheduler.habits() = {.turn = dice_.pick<Duration>({1us, 4us}),
                               .wake_up = dice_.pick<Duration>({1us, 10us, 60us}),
                               .preemption_percent = dice_.pick({0U, 2U, 10U}),
                               .preemption = dice_.pick<Duration>({5us, 100us})};
}

void Simulation::draw_configuration() {
  config::Config& config = world_.config;
  world_.supervised = dice_.percent(50);
  config.spin = dice_.pick<Duration>({0us, 3us, 10us});
  config.stop_timeout = dice_.pick<Duration>({1s, 30s});
  if (dice_.percent(15)) config.workers = {{.device = "front", .cpus = {0, 1}}};
  if (dice_.percent(40)) world_.add_route(dice_.pick({"nvme-of", "nvme-of", "rping", "nfs"}));
  for (config::Route& route : config.routes) draw_route(route);
}

void Simulation::draw_route(config::Route& route) {
  using enum config::Balance;
  if (dice_.percent(25)) route.listen = endpoint_of("::", route.listen.port);
  route.balance = dice_.pick({round_robin, least_connections, client_address});
  // A batch is 64, and a ring need not be a power of two.
  route.window = dice_.pick({1U, 2U, 3U, 3U, 8U, 8U, 16U, 70U});
  route.rnr_delay = dice_.pick<Duration>({10us, 60us});
  route.close_timeout = dice_.pick<Duration>({10s, 30s});
  route.keepalive = dice_.pick<Duration>({1s, 10s});
  // A probe would rescue a worker that had slept through a completion.
  if (calm_ && dice_.percent(50)) route.keepalive.reset();
  if (route.backends.size() > 1 && dice_.percent(30)) route.backends.back().backup = true;
  if (dice_.percent(20)) route.backends.front().source = endpoint_of(back_address);

  route.rate_limits = draw_shares();

  const std::string_view protocol = route.protocol_name();
  if (protocol == "messages") {
    using enum kinds::messages::Lanes;
    route.kind_settings.as<kinds::messages::Settings>() = {
        .max_message_size = dice_.pick({1U, 64U, 100U}),
        .max_inline_size = dice_.pick<std::optional<std::uint32_t>>({{}, {}, 50, 100}),
        .lanes = dice_.pick({automatic, together, apart}),
        .min_window = dice_.pick<std::optional<std::uint32_t>>({{}, 1, 2, 4})};
  }
  if (protocol == "nvme-of") limits_of(route).max_queue_depth = dice_.pick({4U, 8U});
  if (protocol == "nfs") {
    // Far below what the adapter's check allows, so that calls have to wait for it.
    limits_of(route) = {.staging_size = 12 * 1024UL, .max_queue_depth = 32};
    // It never fails over, and the first server is the one that always works.
    route.backends.resize(1);
  }
  if (protocol == "messages" && dice_.percent(10)) {
    route.max_connections = 2;
    outlook_.must_connect = false;
  }
  draw_memory(route);
}

/// Makes connections borrow, at times from a pool that holds only one loan.
void Simulation::draw_memory(config::Route& route) {
  const bool is_staged = route.protocol != "messages";
  if (is_staged && dice_.percent(70)) {
    route.kind_settings.as<kinds::staged::Settings>().min_staging_size = 4096;
  }
  if (!dice_.percent(is_staged ? 40 : 10)) return;
  route.memory_limit =
      control::cost_per_client(route).memory * (route.protocol == "nvme-of" ? 1 : 2) +
      control::set_aside_for(route).memory;
  outlook_.must_connect = false;
}

config::RateLimits Simulation::draw_shares() {
  if (dice_.percent(65)) return {};
  const auto one_of = [this](std::uint64_t low, std::uint64_t high) {
    return dice_.pick<std::optional<std::uint64_t>>({{}, {}, low, high});
  };
  return {one_of(2048, 1 << 20), one_of(50, 20'000), one_of(2048, 1 << 20), one_of(50, 20'000),
          one_of(1, 100)};
}

/// Any backend but the first may refuse or be silent, which no client should notice.
void Simulation::disable_backends() {
  for (std::size_t index = 1; index < world_.servers.size(); ++index) {
    Machine& server = world_.servers[index];
    if (dice_.percent(20)) server.stop_listening();
    if (dice_.percent(20)) world_.fabric.set_cut(server.port(), true);
  }
}

}  // namespace ibrelay::model
