#pragma once

#include <cstdint>
#include <vector>

#include "admin/service.hpp"
#include "config/load.hpp"
#include "control/drains.hpp"
#include "os/child.hpp"

// What a supervisor and its engines agree on, beside cm/messages.hpp.
namespace ibrelay::supervisor {

using admin::Json;

/// The descriptors with which `ibrelay engine` starts.
enum Inherited : int {
  /// cm::Command and cm::Event, after a greeting.
  link_descriptor = os::Child::first_inherited,
  /// A line of JSON for each request and each reply, one at a time: see EngineService.
  requests_descriptor,
  /// A file that holds an EngineStartup. As it exits, the engine replaces that with its last words:
  /// `status`, and the fields of a failure's reply.
  note_descriptor,
};

struct EngineStartup {
  config::Source source;
  /// How many engines came before.
  std::uint64_t generation = 0;
  std::uint64_t memory_held_elsewhere = 0;
  std::vector<control::DrainTarget> drains;
  /// How many kinds of cm::Command the supervisor knows.
  std::size_t known_commands = std::variant_size_v<cm::Command>;
};

Json to_json(const EngineStartup& startup);
EngineStartup startup_from(const Json& json);
Json to_json(const config::Source& source);
config::Source source_from(const Json& json);

void write_note(int file, const Json& note);
/// An empty object if it is unreadable.
Json read_note(int file);

}  // namespace ibrelay::supervisor
