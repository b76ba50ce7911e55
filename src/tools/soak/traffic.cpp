#include "tools/soak/traffic.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/units.hpp"
#include "tools/soak/peer.hpp"

namespace ibrelay::soak {
namespace {

/// A short connection carries up to this many messages each way. They are small, so that its
/// buffers are quick to register.
constexpr std::uint64_t most_short_messages = 2 * std::uint64_t{peer_window};
constexpr std::uint64_t largest_short_size = 4096;

std::vector<std::string> peer_arguments(const Settings& settings, Route route, End end,
                                        const std::string& key_file) {
  std::vector<std::string> words;
  const Address listen = settings.listen_address(route);
  if (route == Route::tunnel) {
    const Address relay = end == End::client ? listen : settings.server.with_port(listen.port());
    words = {"exec",   "--relay", relay.to_string(), "--key-file",
             key_file, "--",      Process::program()};
  }
  // A tunnel's client dials the server's own address.
  const bool dials_relay = route == Route::messages && end == End::client;
  words.insert(words.end(), {"bench-child", std::string(name_of(end)), "--address",
                             (dials_relay ? listen : settings.server_address(route)).to_string()});
  if (end == End::client) {
    words.insert(words.end(), {"--timeout", config::format_duration(settings.timeout)});
  }
  return words;
}

}  // namespace

Traffic::Peer::Peer(Route its_route, End its_end, const std::vector<std::string>& arguments)
    : route(its_route),
      end(its_end),
      process(fmt::format("the {} {}", name_of(route), name_of(end)), arguments) {}

// Servers come first, and so are heard first. A server knows more of a fault that it has found than
// it tells its client.
void Traffic::start(const std::string& key_file) {
  for (const End end : {End::server, End::client}) {
    for (const Route route : settings_.routes()) {
      peers_.emplace_back(route, end, peer_arguments(settings_, route, end, key_file));
    }
  }
}

bool Traffic::is_ready() const { return std::ranges::all_of(peers_, &Peer::is_ready); }

void Traffic::turn() {
  for (Peer& peer : peers_) {
    while (const std::optional<load::Outcome> outcome = receive_outcome(peer.process.control())) {
      if (std::exchange(peer.is_ready, true)) ledger_.record(peer.route, peer.end, *outcome);
    }
  }
  if (!path_) return;
  for (const Route route : settings_.routes()) {
    if (!ledger_.is_open(short_[route])) short_[route] = open(route, /*is_lasting=*/false);
  }
}

Traffic::Ids Traffic::short_connections() const {
  Ids ids;
  for (const auto& [route, id] : short_) ids.push_back(id);
  return ids;
}

Traffic::Ids Traffic::open_lasting() {
  Ids ids;
  for (const Route route : settings_.routes()) {
    for (std::size_t count = 0; count < lasting_connections; ++count) {
      ids.push_back(open(route, /*is_lasting=*/true));
    }
  }
  return ids;
}

Traffic::Ids Traffic::open_short() {
  Ids ids;
  for (const Route route : settings_.routes()) ids.push_back(open(route, /*is_lasting=*/false));
  return ids;
}

// Each series of connections has its own seeds, so that timing does not change what they carry.
Ledger::Id Traffic::open(Route route, bool is_lasting) {
  const std::uint64_t series = 2 * static_cast<std::uint64_t>(route) + (is_lasting ? 1 : 0);
  const Ledger::Id id =
      load::random_bits(load::random_bits(settings_.seed, series), opened_[{route, is_lasting}]++);
  const load::Plan plan{.size = is_lasting ? largest_size_on(route) : largest_short_size,
                        .count = is_lasting ? load::no_count : 1 + id % most_short_messages,
                        .seed = id,
                        .to_server = true,
                        .to_client = true,
                        .verify = true,
                        .varied = true,
                        .one_sided = route == Route::tunnel,
                        .atomics = route == Route::tunnel && settings_.atomics};
  ledger_.add(id, route, path_.value());
  for (const Peer& peer : peers_) {
    if (peer.route == route && peer.end == End::client) send_order(peer.process.control(), {plan});
  }
  return id;
}

// A client ignores an order to close another's connection.
void Traffic::close(const Ids& ids) {
  for (const Peer& peer : peers_) {
    if (peer.end != End::client) continue;
    for (const Ledger::Id id : ids) {
      send_order(peer.process.control(), {.plan = {.seed = id}, .closes = true});
    }
  }
}

std::vector<Process*> Traffic::processes() {
  std::vector<Process*> all;
  for (Peer& peer : peers_) all.push_back(&peer.process);
  return all;
}

std::vector<pid_t> Traffic::tunnel_pids() const {
  std::vector<pid_t> pids;
  for (const Peer& peer : peers_) {
    if (peer.route == Route::tunnel) pids.push_back(peer.process.pid());
  }
  return pids;
}

}  // namespace ibrelay::soak
