#pragma once

#include <cstdint>
#include <vector>

#include "admin/protocol/service.hpp"
#include "base/os/child.hpp"
#include "config/load.hpp"
#include "control/drains.hpp"
#include "supervisor/handover_json.hpp"

// How a supervisor starts an engine. cm/messages.hpp has the rest of the protocol between them.
namespace ibrelay::supervisor {

using admin::Json;

/// The descriptors with which `ibrelay engine` starts.
enum Inherited : int {
  /// Carries cm::Command and cm::Event, after the version handshake.
  link_descriptor = os::Child::first_inherited,
  /// Carries requests and replies, one at a time, each as a line of JSON. See EngineService.
  requests_descriptor,
  /// A file that holds an EngineStartup. As it exits, the engine overwrites the file with its
  /// `status`, and with the fields of an error reply if it failed.
  state_descriptor,
  /// Like requests_descriptor, for the requests that may take long.
  slow_requests_descriptor,
  /// The file of the cm::SessionIds that all engines share.
  session_ids_descriptor,
};

struct EngineStartup {
  config::Source source;
  /// How many engines were started before this one.
  std::uint64_t generation = 0;
  std::uint64_t memory_held_elsewhere = 0;
  std::vector<control::DrainTarget> drains;
  std::vector<control::RuntimeLimit> limits;
  /// The state of the engine that this one replaces. Empty if there is none, or it did not respond.
  control::Handover inherited;
};

Json to_json(const EngineStartup& startup);
EngineStartup startup_from(const Json& json);
Json to_json(const config::Source& source);
config::Source source_from(const Json& json);

void write_state_file(int file, const Json& state);
/// Returns an empty object if the file cannot be read.
Json read_state_file(int file);

}  // namespace ibrelay::supervisor
