#include "supervisor/supervisor.hpp"

#include <fmt/core.h>

#include "admin/protocol/limits.hpp"
#include "admin/protocol/requests.hpp"
#include "ibrelay/verbs.hpp"

namespace ibrelay::supervisor {
namespace {

using namespace std::chrono_literals;

/// How often engines are polled while the first is starting, or while old ones hold memory.
constexpr auto poll_interval = 250ms;
constexpr auto replacement_interval = 1s;
/// The time beyond stop_timeout that an engine gets to free what it holds.
constexpr auto exit_grace_period = 10s;

/// A reload or an upgrade waits this long for an engine that does not respond, since a busy host
/// can stall one for a moment.
constexpr auto stall_timeout = 5s;

/// Reads a field of `memory` as the engine last gave it, without waiting for a newer one.
std::int64_t memory_figure(const EngineSet::Engine& engine, const char* name) {
  const std::shared_ptr<const Json> memory = engine->last_memory();
  return memory ? memory->at(name).get<std::int64_t>() : 0;
}

std::int64_t memory_held_by(const std::vector<EngineSet::Engine>& engines) {
  std::int64_t bytes = 0;
  for (const EngineSet::Engine& engine : engines) {
    bytes += memory_figure(engine, "used_bytes") + memory_figure(engine, "set_aside_bytes");
  }
  return bytes;
}

void tell_memory_held_elsewhere(const EngineSet::Engine& engine, std::int64_t bytes) {
  engine->send({{"command", "share"}, {"memory_held_elsewhere", std::max<std::int64_t>(bytes, 0)}});
}

}  // namespace

Supervisor::Supervisor(config::Source source, cm::Service& manager, log::Log& log)
    : log_(log),
      started_(clock_.now()),
      multiplexer_(manager),
      multiplexer_thread_(multiplexer_, "cm", std::nullopt) {
  const EngineSet::Engine first =
      launch(std::make_shared<Program>(os::program_path()), next_startup(source));
  // The first engine is promoted at once, so that clients need not wait while it checks its
  // backends.
  promote(first, {});
  first->await_start();
  adopt(std::move(source));
  read_records();
}

Json Supervisor::handle(const Json& request) {
  const std::string command = admin::command_of(request);
  if (command == "status") return status(request);
  if (command == "ready") return engines_.readiness();
  if (command == "settings") return settings();
  if (command == "remaining" || command == "close") return engines_.ask_all(request);
  if (command == "drain" || command == "resume") return change_drains(request);
  if (command == "limit" || command == "unlimit") return change_limits(request);
  if (command != "reload" && command != "upgrade") admin::refuse_command(command);

  const std::scoped_lock one_at_a_time(reconfiguring_);
  refuse_if_stopping();
  // Fetching the status records each engine's memory, and the counters of the routes that are about
  // to be removed.
  admin::reply_of([this] { return engines_.status(/*with_connections=*/false); });
  return command == "reload" ? reload() : upgrade(request);
}

void Supervisor::refuse_if_stopping() const {
  if (stopping_) throw std::runtime_error("the relay is stopping");
}

Json Supervisor::status(const Json& request) {
  Json whole = engines_.status(request.value("connections", false));
  if (whole.contains("error")) return whole;
  whole["uptime_seconds"] = static_cast<double>((clock_.now() - started_) / 1ms) / 1000;
  whole["supervisor"] = {{"pid", getpid()}, {"version", IBRELAY_VERSION}};
  return whole;
}

Json Supervisor::settings() {
  Json reply = engines_.current()->call({{"command", "settings"}});
  const std::scoped_lock lock(mutex_);
  reply.update(admin::origin_json(source_));
  return reply;
}

Json Supervisor::reload() {
  config::Source source = admin::read_again(source_);
  const EngineSet::Engine engine = engines_.current();
  // An engine applies a reload however late it gets it, and source_ must then follow. A frozen
  // engine is therefore sent none, and one that stalls later is given all the time of a busy one.
  if (engine->call({{"command", "started"}}, stall_timeout).contains("unresponsive")) {
    throw std::runtime_error(
        fmt::format("engine {} is not responding; ibrelay upgrade starts another", engine->pid()));
  }
  Json reply = engine->call({{"command", "reload"}, {"source", to_json(source)}},
                            EngineProcess::reply_timeout);
  if (reply.contains("unresponsive")) {
    throw std::runtime_error(
        fmt::format("engine {} is not responding, and may yet apply this reload; ibrelay upgrade "
                    "starts another",
                    engine->pid()));
  }
  if (reply.contains("error")) return reply;
  {
    const std::scoped_lock lock(mutex_);
    if (engine != engines_.current()) throw std::runtime_error("the engine failed; reload again");
    adopt(std::move(source));
  }
  read_records();
  return reply;
}

Json Supervisor::change_drains(const Json& request) {
  const control::DrainTarget target = admin::target_of(request);
  // The deadline is validated here, because all the engines that would reject a bad one may be
  // frozen.
  admin::deadline_of(request);
  const bool is_drain = admin::command_of(request) == "drain";
  return ask_all_and_record(request,
                            [&] { is_drain ? drains_.drain(target) : drains_.resume(target); });
}

Json Supervisor::change_limits(const Json& request) {
  if (admin::command_of(request) == "limit") {
    const control::RuntimeLimit limit = admin::limit_of(request);
    return ask_all_and_record(request, [&] { limits_.set(limit); });
  }
  const control::RuntimeLimit scope = admin::scope_of(request);
  return ask_all_and_record(request, [&] { limits_.clear(scope.route, scope.clients); });
}

Json Supervisor::ask_all_and_record(const Json& request, const std::function<void()>& record) {
  const std::scoped_lock lock(mutex_);
  refuse_if_stopping();
  Json reply = engines_.ask_all(request);
  if (reply.contains("error")) return reply;
  record();
  ++record_changes_;
  return reply;
}

Json Supervisor::upgrade(const Json& request) {
  const std::optional<os::Duration> deadline = admin::deadline_of(request);
  if (engines_.members().old.size() >= max_old_engines) {
    throw std::runtime_error(
        fmt::format("{} old engines still have connections, which is the most; wait, or end those "
                    "of one with ibrelay close",
                    max_old_engines));
  }
  const EngineSet::Engine engine =
      start_successor(config::read_source(source_.path, source_.flags), deadline);
  changed_.ring();
  read_records();
  const std::shared_ptr<const Json> status = engine->last_status();
  return {{"pid", engine->pid()},
          {"version", status ? status->value("version", "") : ""},
          {"old_engines", engines_.members().old.size()}};
}

EngineSet::Engine Supervisor::start_successor(const config::Source& source,
                                              std::optional<os::Duration> deadline) {
  const EngineSet::Engine predecessor = engines_.members().current;
  const Json handover =
      predecessor ? predecessor->call({{"command", "handover"}}, stall_timeout) : Json();
  std::unique_lock lock(mutex_);
  const std::string path = program_->path;
  EngineStartup startup = next_startup(source);
  // A frozen engine hands over nothing. The upgrade goes ahead, because it is the way to replace
  // one.
  if (predecessor && !handover.contains("error")) startup.inherited = handover_from(handover);
  const std::uint64_t changes_at_launch = record_changes_;
  // The lock is released during the launch, so that drains, a stop and the replacement of a crashed
  // engine can proceed.
  lock.unlock();
  EngineSet::Engine engine;
  try {
    engine = launch(std::make_shared<Program>(path), startup);
    engine->await_start();
    lock.lock();
    refuse_if_stopping();
    if (record_changes_ != changes_at_launch) pass_on_records(*engine);
    // With no other old engine, the one that is replaced has the whole deadline to itself.
    promote(engine, {engines_.members().old.empty() ? deadline : std::nullopt});
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(fmt::format("{} did not start as an engine: {}", path, error.what()));
  }
  adopt(source);
  if (deadline) {
    std::vector<RetirementPlan::EngineId> old;
    for (const EngineSet::Engine& each : engines_.members().old) old.push_back(each->id());
    std::ranges::sort(old);
    retirements_.schedule(old, clock_.now(), *deadline);
  }
  return engine;
}

void Supervisor::pass_on_records(EngineProcess& engine) {
  engine.call({{"command", "resume"}});
  for (const control::DrainTarget& target : drains_.targets()) {
    engine.call(admin::drain_request(target));
  }
  engine.call({{"command", "unlimit"}});
  for (const control::RuntimeLimit& limit : limits_.all()) {
    engine.call(admin::limit_request("limit", limit));
  }
}

EngineStartup Supervisor::next_startup(const config::Source& source) {
  return {source, generation_++,
          static_cast<std::uint64_t>(memory_held_by(engines_.members().all())), drains_.targets(),
          limits_.all()};
}

EngineSet::Engine Supervisor::launch(std::shared_ptr<const Program> program,
                                     const EngineStartup& startup) {
  return std::make_shared<EngineProcess>(
      std::move(program), startup, EngineProcess::Dependencies{multiplexer_, log_, stopping_});
}

void Supervisor::promote(const EngineSet::Engine& engine, const cm::Superseded& superseded) {
  if (!multiplexer_.promote(engine->id(), superseded)) engine->fail_start();
  engines_.promote(engine);
  program_ = engine->program();
  shares_memory_ = true;
  log_.info("engine started", {{"pid", engine->pid()}});
}

/// Records the settings that the current engine has accepted.
void Supervisor::adopt(config::Source source) {
  source_ = std::move(source);
  try {
    const config::Config config = config::read(source_);
    log_.configure(config.log);
    stop_timeout_ = config.stop_timeout;
  } catch (const config::Invalid&) {
    // A newer engine may know keys that this program does not. The supervisor then keeps its
    // log settings and stop_timeout.
  }
}

/// Brings the records of drains and limits into line with the current engine's routes and backends.
void Supervisor::read_records() {
  std::unique_lock lock(mutex_);
  for (;;) {
    const EngineSet::Engine engine = engines_.members().current;
    if (!engine) return;
    const std::uint64_t changes_before = record_changes_;
    lock.unlock();
    const Json status = engine->call({{"command", "status"}});
    lock.lock();
    if (status.contains("error")) return;
    if (record_changes_ != changes_before) continue;
    drains_ = DrainRecord(status);
    limits_ = LimitRecord(admin::limits_in(status));
    return;
  }
}

os::TimePoint Supervisor::turn() {
  const std::scoped_lock lock(mutex_);
  changed_.clear();
  for (const EngineSet::Engine& engine : engines_.members().all()) {
    if (clock_.now() >= kill_at_) engine->kill();
    if (const std::optional<std::string> reason = engine->exit_reason()) reap(engine, *reason);
  }
  if (stopping_) return kill_at_;

  for (const RetirementPlan::Order& order : retirements_.take_due(clock_.now())) {
    multiplexer_.retire(order.engine, {order.deadline});
  }
  if (!engines_.members().current && clock_.now() >= next_replacement_) replace_engine();
  const EngineSet::Members members = engines_.members();
  if (!members.current) return next_replacement_;
  share_memory(members);
  has_been_ready_ |= members.current->has_been_running();
  // The reply to the request that is_responding() sends also updates has_been_running().
  if (!has_been_ready_) members.current->is_responding();
  return has_been_ready_ && members.old.empty() ? os::never : clock_.now() + poll_interval;
}

void Supervisor::reap(const EngineSet::Engine& engine, const std::string& reason) {
  const bool was_current = engine == engines_.members().current;
  engines_.remove(engine);
  retirements_.remove(engine->id());
  if (reason == os::Child::success && (stopping_ || !was_current)) {
    if (!was_current) log_.info("engine retired", {{"pid", engine->pid()}});
    return;
  }
  log_.error("engine failed; its connections are closed, and messages in flight may be lost",
             {{"pid", engine->pid()}, {"detail", reason}});
  if (stopping_) {
    failure_ = failure_.value_or("an engine did not stop in order");
  } else if (device_names().empty()) {
    // The kernel can finish removing the last device only once this process exits.
    failure_ = "the last RDMA device is being removed; restart when one is back";
    begin_stop();
  }
}

void Supervisor::replace_engine() {
  next_replacement_ = clock_.now() + replacement_interval;
  try {
    promote(launch(program_, next_startup(source_)), {});
    engines_.current()->refresh_status();
  } catch (const std::exception& error) {
    log_.error("cannot start an engine", {{"detail", error.what()}});
  }
}

/// Divides memory_limit among the engines. The current one may take all that the old ones do not
/// hold. The old ones learn of each other's use late, so together they are offered only half of
/// what is free under the current engine's limit.
void Supervisor::share_memory(const EngineSet::Members& members) {
  if (!std::exchange(shares_memory_, !members.old.empty()) && !shares_memory_) return;
  for (const EngineSet::Engine& engine : members.all()) engine->refresh_memory();
  // Once the old engines are gone, the final update is sent even to a frozen engine.
  if (members.old.empty() || members.current->is_responding()) {
    tell_memory_held_elsewhere(members.current, memory_held_by(members.old));
  }
  if (!members.current->last_memory()) return;
  const std::int64_t free =
      memory_figure(members.current, "limit_bytes") - memory_held_by(members.all());
  for (const EngineSet::Engine& engine : members.old) {
    // A frozen engine is skipped, because updates would pile up in its queue.
    if (!engine->is_responding()) continue;
    const std::int64_t ceiling = memory_held_by({engine}) + free / (2 * std::ssize(members.old));
    tell_memory_held_elsewhere(engine, memory_figure(engine, "limit_bytes") - ceiling);
  }
}

void Supervisor::stop() {
  const std::scoped_lock lock(mutex_);
  begin_stop();
}

void Supervisor::begin_stop() {
  stopping_ = true;
  kill_at_ = clock_.now() + stop_timeout_ + exit_grace_period;
  for (const EngineSet::Engine& engine : engines_.members().all()) {
    engine->send({{"command", "stop"}});
  }
}

}  // namespace ibrelay::supervisor
