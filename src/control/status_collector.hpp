#pragma once

#include <tuple>
#include <unordered_map>

#include "control/readiness.hpp"
#include "control/session/sessions.hpp"
#include "control/status/storage_clients.hpp"

namespace ibrelay::control {

/// Adds the routes, connections and clients to a Status, a few at a time, so that other work can go
/// on between its steps.
///
/// It reads every route before any session. A session that closes meanwhile is thus counted exactly
/// once: in its route's totals if the route has yet to be read, and otherwise by note_removal().
class StatusCollector {
 public:
  StatusCollector(Status whole_relay, const Sessions& sessions, const Readiness& readiness,
                  const Reserves& reserves, bool with_connections);

  /// Adds about `most` entries, and returns whether the status is complete. The sessions that have
  /// finished must be removed first, because their routes have counted them.
  bool advance(std::size_t most);
  /// Must be told of each session that is removed between two steps.
  void note_removal(const Session& session);
  Status take();

 private:
  /// Adds the next entry, and returns how many that came to, or zero if none was left.
  std::size_t add_next();
  void add_route(const Route& route);
  /// Returns how many sessions it read. A tunnel's link adds up those of its process.
  std::size_t add_session(const Session& session);
  void add_first_client();
  /// Adds to the totals of the session's route and client, and returns the client's.
  ClientTraffic& count(std::size_t place, const Session& session, const Totals& totals);

  Status status_;
  const Sessions& sessions_;
  Readiness readiness_;
  Reserves reserves_;
  bool with_connections_;

  std::vector<std::shared_ptr<Route>> routes_;
  /// The index in the status of each route that has been read.
  std::unordered_map<const Route*, std::size_t> places_;
  /// The sessions from this id on have yet to be read. It is absent once all have been.
  std::optional<std::uint64_t> next_session_ = 0;
  /// The key is the route's index, the client's address and the backend's name.
  std::map<std::tuple<std::size_t, Address, std::string>, ClientTraffic> clients_;
  StorageClients storage_clients_;
};

}  // namespace ibrelay::control
