#pragma once

#include <list>
#include <map>
#include <string>
#include <vector>

#include "tools/load/wire.hpp"
#include "tools/soak/ledger.hpp"
#include "tools/soak/process.hpp"

namespace ibrelay::soak {

/// The client and the server of each route, and the connections between them. *Lasting* connections
/// stream until they are told to close. Besides those, each route has one *short* connection after
/// another, so that every event also meets connections that are opening and closing.
class Traffic {
 public:
  using Ids = std::vector<Ledger::Id>;

  explicit Traffic(const Settings& settings) : settings_(settings) {}

  /// Starts the peers. The relay must be ready.
  void start(const std::string& key_file);
  [[nodiscard]] bool is_ready() const;
  /// Records the peers' reports, and opens the next short connections. Throws as the Ledger does.
  void turn();

  /// From now on, new connections count for this data path. Short ones begin with the first call.
  void use(DataPath path) { path_ = path; }
  void stop_short_connections() { path_.reset(); }
  [[nodiscard]] Ids short_connections() const;
  /// Opens the lasting connections of every route.
  Ids open_lasting();
  /// Opens one more short connection on every route.
  Ids open_short();
  void close(const Ids& ids);

  [[nodiscard]] Ledger& ledger() { return ledger_; }
  [[nodiscard]] std::vector<Process*> processes();
  /// The pids of the peers that link to the tunnel.
  [[nodiscard]] std::vector<pid_t> tunnel_pids() const;

 private:
  struct Peer {
    Peer(Route its_route, End its_end, const std::vector<std::string>& arguments);

    Route route;
    End end;
    Process process;
    bool is_ready = false;
  };

  Ledger::Id open(Route route, bool is_lasting);

  const Settings& settings_;
  std::list<Peer> peers_;
  Ledger ledger_;
  std::optional<DataPath> path_;
  /// How many connections have been opened, by route and by whether they last.
  std::map<std::pair<Route, bool>, std::uint64_t> opened_;
  std::map<Route, Ledger::Id> short_;
};

}  // namespace ibrelay::soak
