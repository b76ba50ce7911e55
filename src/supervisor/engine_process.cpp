#include "supervisor/engine_process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <thread>

#include "admin/status/merge.hpp"
#include "cm/handshake.hpp"

namespace ibrelay::supervisor {
namespace {

using Delivery = RequestQueue::Delivery;

constexpr std::chrono::seconds start_timeout{30};
constexpr std::chrono::milliseconds check_interval{20};

bool has_reply(const EngineProcess::Request& request) {
  return request->reply.wait_for(check_interval) == std::future_status::ready;
}

}  // namespace

Program::Program(std::string its_path)
    : path(std::move(its_path)), file(open(path.c_str(), O_PATH | O_CLOEXEC), path) {}

EngineProcess::EngineProcess(std::shared_ptr<const Program> program, const EngineStartup& startup,
                             Dependencies dependencies)
    : program_(std::move(program)),
      id_(startup.generation),
      dependencies_(dependencies),
      state_file_(memfd_create("ibrelay-state", MFD_CLOEXEC), "memfd_create") {
  write_state_file(state_file_.get(), to_json(startup));
  auto [link, its_link] = os::socket_pair(SOCK_SEQPACKET);
  auto [quick, its_quick] = os::socket_pair(SOCK_STREAM);
  auto [slow, its_slow] = os::socket_pair(SOCK_STREAM);
  child_.emplace(
      program_->file, std::vector<std::string>{program_->path, "engine"},
      std::initializer_list<int>{its_link.get(), its_quick.get(), state_file_.get(), its_slow.get(),
                                 dependencies_.multiplexer.session_ids().fd()});
  // Our copies of the engine's ends must close, or its exit would go unseen.
  for (os::Descriptor* end : {&its_link, &its_quick, &its_slow}) *end = {};
  await_handshake(link.get());

  const auto see_reply = [this](Json& reply) { on_reply(reply); };
  const auto log_overdue = [this](bool overdue) {
    dependencies_.log.warning(overdue ? "engine not responding" : "engine responding again",
                              {{"pid", pid()}});
  };
  quick_.emplace(std::move(quick), RequestQueue::Hooks{see_reply, log_overdue});
  slow_.emplace(std::move(slow), RequestQueue::Hooks{see_reply});
  dependencies_.multiplexer.connect(id_, std::move(link));
}

void EngineProcess::await_handshake(int link) {
  const os::TimePoint deadline = os::SteadyClock().now() + start_timeout;
  pollfd watched{link, POLLIN};
  while (poll(&watched, 1, static_cast<int>(check_interval.count())) <= 0) check_start(deadline);
  if (!cm::await_handshake(link, check_interval)) fail_start();
}

void EngineProcess::await_start() {
  const os::TimePoint deadline = os::SteadyClock().now() + start_timeout;
  for (;; std::this_thread::sleep_for(check_interval)) {
    const Request request = send({{"command", "started"}});
    while (!has_reply(request)) check_start(deadline);
    const Json reply = request->reply.get();
    if (reply.is_object() && reply.value("started", false)) return;
    if (exit_reason()) fail_start();
    check_start(deadline);
  }
}

void EngineProcess::check_start(os::TimePoint deadline) const {
  if (dependencies_.stopping) throw std::runtime_error("the relay is stopping");
  if (os::SteadyClock().now() < deadline) return;
  throw std::runtime_error(quick_ ? "it did not start within 30 s"
                                  : "it said nothing; is it ibrelay?");
}

void EngineProcess::fail_start() {
  // An engine's sockets close a moment before its exit status is available.
  for (int tries = 0; tries < 250 && !exit_reason(); ++tries) {
    std::this_thread::sleep_for(check_interval);
  }
  const std::string why = exit_reason().value_or("it closed its link");
  if (read_state_file(state_file_.get()).value("bad_input", false))
    throw std::invalid_argument(why);
  throw std::runtime_error(why);
}

EngineProcess::Request EngineProcess::send(Json request) {
  const std::string command = request.at("command");
  if (command == "status" || command == "reload" || command == "handover") {
    is_responding();
    return slow_->send(std::move(request), Delivery::if_awaited);
  }
  const bool asks = command == "started" || command == "ready" || command == "remaining";
  return quick_->send(std::move(request), asks ? Delivery::if_awaited : Delivery::always);
}

Json EngineProcess::await(const Request& request, os::Duration grace) {
  const os::TimePoint since = os::SteadyClock().now();
  while (!has_reply(request)) {
    if (os::SteadyClock().now() < since + (is_responding() ? reply_timeout : grace)) continue;
    return {{"error", fmt::format("engine {} is not responding", pid())}, {"unresponsive", true}};
  }
  Json reply = request->reply.get();
  if (reply.is_object()) return reply;
  return {{"error", fmt::format("engine {} has ended; see the log", pid())}, {"ended", true}};
}

bool EngineProcess::is_responding() {
  if (quick_->is_idle()) quick_->send({{"command", "started"}}, Delivery::always);
  return !quick_->is_overdue();
}

void EngineProcess::refresh_status() {
  if (slow_->is_idle()) slow_->send({{"command", "status"}}, Delivery::always);
}

void EngineProcess::refresh_memory() {
  if (!slow_->is_idle()) return;
  slow_->send({{"command", "status"}, {"memory_only", true}}, Delivery::always);
}

void EngineProcess::on_reply(Json& reply) {
  if (reply.value("running", false)) has_been_running_ = true;
  if (!reply.contains("memory")) return;
  const std::scoped_lock lock(mutex_);
  last_memory_ = std::make_shared<const Json>(reply.at("memory"));
  if (!reply.contains("routes")) return;
  if (exit_reason_) {
    // The engine's final counters have been recorded. A late reply is dropped, because if it showed
    // higher ones they would appear to fall afterwards.
    reply = nullptr;
  } else {
    remember_status(reply);
  }
}

void EngineProcess::remember_status(Json& status) {
  if (last_status_) admin::keep_removed(status, *last_status_);
  Json kept = Json::object();
  for (const auto& [key, value] : status.items()) {
    if (key != "connections") kept[key] = value;
  }
  last_status_ = std::make_shared<const Json>(std::move(kept));
}

std::shared_ptr<const Json> EngineProcess::last_status() const {
  const std::scoped_lock lock(mutex_);
  return last_status_;
}

std::shared_ptr<const Json> EngineProcess::last_memory() const {
  const std::scoped_lock lock(mutex_);
  return last_memory_;
}

std::optional<std::string> EngineProcess::exit_reason() {
  const std::scoped_lock lock(mutex_);
  if (exit_reason_ || !child_->exit_reason()) return exit_reason_;
  Json exit_state = read_state_file(state_file_.get());
  if (exit_state.contains("status")) remember_status(exit_state["status"]);
  return exit_reason_ = exit_state.value("error", child_->exit_reason().value_or(""));
}

void EngineProcess::kill() {
  const std::scoped_lock lock(mutex_);
  child_->kill();
}

}  // namespace ibrelay::supervisor
