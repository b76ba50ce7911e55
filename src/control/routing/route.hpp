#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>

#include "cm/messages.hpp"
#include "control/capture/capture.hpp"
#include "control/routing/backend.hpp"
#include "os/token_bucket.hpp"

namespace ibrelay::control {

struct Group;

/// What the relay knows of one route. It lasts through reloads for as long as its name does.
struct Route {
  /// A reload replaces this. A connection keeps the settings that it started with.
  std::shared_ptr<const config::Route> settings;
  Backends backends;
  bool draining = false;
  bool removed = false;

  std::shared_ptr<Capture> capture;
  /// The texts of the warnings that a route logs only once.
  std::set<std::string> warnings_given;

  // For a multicast route, which has one bridge in place of a listener.
  bool bridging = false;
  std::string bridge_failure;
  os::TimePoint next_bridge_attempt = os::at_once;

  // Admission. These count reserved connections too.
  std::uint64_t admitted = 0;
  std::map<Address, std::uint64_t> admitted_by_client;
  os::TokenBucket connect_rate;
  /// By client, oldest first.
  std::multimap<Address, Group*> groups;
  std::uint64_t turn = 0;

  /// Connections being set up, and the ids of those that wait their turn.
  std::uint32_t setting_up = 0;
  std::deque<std::uint64_t> waiting;

  std::uint64_t connections = 0;
  std::uint64_t accepted = 0;
  std::uint64_t abnormal_closes = 0;
  std::map<Reason, std::uint64_t> closes;
  std::map<Reason, std::uint64_t> rejections;
  Totals closed_totals;
};

inline cm::ListenPoint listen_point(const config::Route& route) {
  return {route.listen.address.value_or(Address()),
          route.datagrams ? cm::Transport::datagram : cm::Transport::reliable};
}

}  // namespace ibrelay::control
