#pragma once

#include <cstdint>
#include <vector>

#include "admin/service.hpp"
#include "base/os/child.hpp"
#include "config/load.hpp"
#include "control/drains.hpp"
#include "supervisor/handover_json.hpp"

// What a supervisor and its engines agree on, beside cm/messages.hpp.
namespace ibrelay::supervisor {

using admin::Json;

/// The descriptors with which `ibrelay engine` starts.
enum Inherited : int {
  /// cm::Command and cm::Event, after a greeting.
  link_descriptor = os::Child::first_inherited,
  /// A line of JSON for each request and each reply, one at a time: see EngineService.
  requests_descriptor,
  /// A file that holds an EngineStartup. As it exits, the engine replaces that with its `status`,
  /// and the fields of a failure's reply.
  note_descriptor,
  /// Like requests_descriptor, for the requests that may take long.
  slow_requests_descriptor,
};

struct EngineStartup {
  config::Source source;
  /// How many engines came before.
  std::uint64_t generation = 0;
  std::uint64_t memory_held_elsewhere = 0;
  std::vector<control::DrainTarget> drains;
  /// Empty unless an engine that could say so is being replaced.
  control::Handover inherited;
};

Json to_json(const EngineStartup& startup);
EngineStartup startup_from(const Json& json);
Json to_json(const config::Source& source);
config::Source source_from(const Json& json);

void write_note(int file, const Json& note);
/// Returns an empty object if the note cannot be read.
Json read_note(int file);

}  // namespace ibrelay::supervisor
