#include "supervisor/supervisor.hpp"

#include <fmt/core.h>

#include "admin/requests.hpp"
#include "ibrelay/verbs.hpp"

namespace ibrelay::supervisor {
namespace {

using namespace std::chrono_literals;

/// For what only a look at an engine shows: readiness, and memory that old ones give back.
constexpr auto look_interval = 250ms;
constexpr auto replacement_interval = 1s;
/// Beyond stop_timeout, for an engine to free what it holds.
constexpr auto exit_patience = 10s;

std::vector<control::DrainTarget> drains_in(const Json& status) {
  std::vector<control::DrainTarget> drains;
  if (status.at("draining") == true) drains.emplace_back();
  for (const Json& route : status.at("routes")) {
    if (route.at("draining") == true) drains.push_back({route.at("name")});
    for (const Json& backend : route.at("backends")) {
      if (backend.at("draining") == true) drains.push_back({route.at("name"), backend.at("name")});
    }
  }
  return drains;
}

std::uint64_t memory_held_by(const std::vector<Roster::Engine>& engines) {
  std::uint64_t bytes = 0;
  for (const Roster::Engine& engine : engines) {
    engine->status(/*with_connections=*/false, short_patience);
    const Json status = engine->last_status();
    if (!status.is_null()) bytes += status.at("memory").at("used_bytes").get<std::uint64_t>();
  }
  return bytes;
}

}  // namespace

Supervisor::Supervisor(config::Source source, cm::Link& manager, log::Log& log)
    : log_(log),
      started_(clock_.now()),
      switchboard_(manager),
      switchboard_thread_(switchboard_, "cm", std::nullopt) {
  const Roster::Engine first = launch(std::make_shared<Program>(os::program_path()), source);
  // Clients need not wait while it looks at its backends.
  promote(first, {});
  first->await_start();
  adopt(std::move(source));
}

Json Supervisor::handle(const Json& request) {
  const std::string command = request.at("command");
  if (command == "status") return status(request);
  if (command == "remaining" || command == "close") return roster_.ask_all(request);

  const std::scoped_lock lock(changing_);
  if (stopping_) throw std::runtime_error("the relay is stopping");
  if (command == "reload") return reload();
  if (command == "upgrade") return upgrade(request);
  if (command == "drain" || command == "resume") return change_drains(request);
  admin::refuse_command(command);
}

Json Supervisor::status(const Json& request) {
  Json whole = roster_.status(request.value("connections", false));
  if (whole.contains("error")) return whole;
  whole["uptime_seconds"] = static_cast<double>((clock_.now() - started_) / 1ms) / 1000;
  whole["supervisor"] = {{"pid", getpid()}, {"version", IBRELAY_VERSION}};
  return whole;
}

Json Supervisor::reload() {
  config::Source source = admin::read_again(source_);
  Json reply = roster_.current()->call({{"command", "reload"}, {"source", to_json(source)}},
                                       operator_patience);
  if (!reply.contains("error")) adopt(std::move(source));
  return reply;
}

Json Supervisor::change_drains(const Json& request) {
  Json reply = roster_.ask_all(request);
  remember_drains();
  return reply;
}

Json Supervisor::upgrade(const Json& request) {
  const cm::Superseded farewell{admin::deadline_of(request)};
  if (roster_.members().old.size() >= most_old_engines) {
    throw std::runtime_error(
        fmt::format("{} old engines still have connections, which is the most; wait, or end those "
                    "of one with ibrelay close",
                    most_old_engines));
  }
  config::Source source = config::read_source(source_.path, source_.flags);
  Roster::Engine engine;
  try {
    engine = launch(std::make_shared<Program>(program_->path), source);
    engine->await_start();
    promote(engine, farewell);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        fmt::format("{} did not start as an engine: {}", program_->path, error.what()));
  }
  adopt(std::move(source));
  changed_.ring();
  const Json status = engine->status(/*with_connections=*/false, operator_patience);
  return {{"pid", engine->pid()},
          {"version", status.value("version", "")},
          {"old_engines", roster_.members().old.size()}};
}

Roster::Engine Supervisor::launch(std::shared_ptr<const Program> program,
                                  const config::Source& source) {
  const EngineStartup startup{source, generation_++, memory_held_by(roster_.members().all()),
                              drains_};
  return std::make_shared<EngineProcess>(std::move(program), startup, switchboard_);
}

void Supervisor::promote(const Roster::Engine& engine, const cm::Superseded& farewell) {
  if (!switchboard_.promote(engine->id(), farewell)) engine->fail_start();
  roster_.promote(engine);
  program_ = engine->program();
  log_.info("engine started", {{"pid", engine->pid()}});
}

/// Call it once the current engine has accepted these settings.
void Supervisor::adopt(config::Source source) {
  source_ = std::move(source);
  remember_drains();
  try {
    const config::Config config = config::read(source_);
    log_.configure(config.log);
    stop_timeout_ = config.stop_timeout;
  } catch (const config::Invalid&) {
    // A newer engine may know keys that this program does not. Its own two settings then stay.
  }
}

void Supervisor::remember_drains() {
  const Json status = roster_.current()->status(/*with_connections=*/false, short_patience);
  if (!status.contains("error")) drains_ = drains_in(status);
}

os::TimePoint Supervisor::tend() {
  const std::scoped_lock lock(changing_);
  changed_.clear();
  const bool had_old_engines = !roster_.members().old.empty();
  for (const Roster::Engine& engine : roster_.members().all()) {
    if (clock_.now() >= kill_at_) engine->kill();
    if (const std::optional<std::string> ending = engine->ending()) reap(engine, *ending);
  }
  if (stopping_) return kill_at_;

  if (!roster_.members().current && clock_.now() >= next_replacement_) replace_engine();
  const Roster::Members members = roster_.members();
  if (!members.current) return next_replacement_;
  if (had_old_engines) share_memory();
  if (!has_been_ready_) {
    has_been_ready_ =
        members.current->status(/*with_connections=*/false, short_patience).value("ready", false);
  }
  return has_been_ready_ && members.old.empty() ? os::never : clock_.now() + look_interval;
}

void Supervisor::reap(const Roster::Engine& engine, const std::string& ending) {
  const bool was_current = engine == roster_.members().current;
  roster_.remove(engine);
  if (ending == os::Child::success && (stopping_ || !was_current)) {
    if (!was_current) log_.info("engine retired", {{"pid", engine->pid()}});
    return;
  }
  log_.error("engine failed; its connections are closed, and messages in flight may be lost",
             {{"pid", engine->pid()}, {"detail", ending}});
  if (stopping_) {
    failure_ = failure_.value_or("an engine did not stop in order");
  } else if (device_names().empty()) {
    // Only this process's exit lets the kernel finish removing it.
    failure_ = "the last RDMA device is being removed; restart when one is back";
    begin_stop();
  }
}

void Supervisor::replace_engine() {
  next_replacement_ = clock_.now() + replacement_interval;
  try {
    promote(launch(program_, source_), {});
  } catch (const std::exception& error) {
    log_.error("cannot start an engine", {{"detail", error.what()}});
  }
}

void Supervisor::share_memory() {
  const Roster::Members members = roster_.members();
  members.current->call(
      {{"command", "share"}, {"memory_held_elsewhere", memory_held_by(members.old)}},
      short_patience);
}

void Supervisor::stop() {
  const std::scoped_lock lock(changing_);
  begin_stop();
}

void Supervisor::begin_stop() {
  stopping_ = true;
  kill_at_ = clock_.now() + stop_timeout_ + exit_patience;
  for (const Roster::Engine& engine : roster_.members().all()) {
    engine->call({{"command", "stop"}}, short_patience);
  }
}

}  // namespace ibrelay::supervisor
