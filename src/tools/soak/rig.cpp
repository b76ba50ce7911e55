#include "tools/soak/rig.hpp"

#include <fmt/format.h>

#include <csignal>
#include <thread>

#include "base/os/loop.hpp"
#include "config/units.hpp"

namespace ibrelay::soak {
namespace {

using namespace std::chrono_literals;

/// This also limits each route to 50 short connections a second.
constexpr auto turn_interval = 20ms;
constexpr auto status_interval = 50ms;
constexpr auto last_words_timeout = 500ms;
constexpr std::size_t most_log_lines = 10;
constexpr std::size_t longest_log_line = 500;

/// A blocked signal reaches a signalfd even if it is ignored, as SIGHUP is under nohup.
bool is_ignored_hangup(int signal) {
  struct sigaction action {};
  return signal == SIGHUP && sigaction(signal, nullptr, &action) == 0 &&
         action.sa_handler == SIG_IGN;
}

bool is_refusal_in_stall(std::string_view text) {
  return text.find(" is not responding") != std::string_view::npos;
}

}  // namespace

Rig::Rig(const Settings& settings, const os::Signals& signals)
    : settings_(settings), signals_(signals), files_(settings), traffic_(settings) {}

void Rig::start_relay() {
  relay_.emplace("the relay",
                 std::vector<std::string>{"run", "--supervise", "--config", files_.config()});
}

void Rig::kill_engine(pid_t engine) {
  if (getpgid(engine) != relay_.value().pid()) {
    throw std::runtime_error(fmt::format("engine {} is not a process of the relay", engine));
  }
  traffic_.ledger().on_engine_killed();
  killed_.insert(engine);
  kill(engine, SIGKILL);
}

void Rig::stop_relay() {
  Process& relay = relay_.value();
  is_stopping_ = true;
  kill(relay.pid(), SIGTERM);
  await([&] { return relay.exit_reason() ? Pending() : "the relay did not stop"; });
  // One more turn checks the exit status and the last lines of the log.
  turn();
}

void Rig::wait_until(os::TimePoint time) {
  while (clock_.now() < time) turn();
}

void Rig::await(const std::function<Pending()>& check) {
  const os::TimePoint deadline = clock_.now() + settings_.timeout;
  while (const Pending pending = check()) {
    if (clock_.now() >= deadline) {
      throw std::runtime_error(
          fmt::format("{} within {}", *pending, config::format_duration(settings_.timeout)));
    }
    turn();
  }
}

admin::Json Rig::await_status(const std::function<Pending(const admin::Json&)>& check) {
  admin::Json status;
  await([&]() -> Pending {
    Pending pending;
    await_reply("status");
    try {
      status = reply_.get();
      pending = check(status);
    } catch (const std::runtime_error& error) {
      // The relay has no status while it starts, or while it has no engine.
      pending = fmt::format("the relay gave no status ({})", error.what());
    }
    if (pending) wait_until(clock_.now() + status_interval);
    return pending;
  });
  return status;
}

admin::Json Rig::call(const std::string& command) {
  admin::Json reply;
  await([&]() -> Pending {
    await_reply(command);
    try {
      reply = reply_.get();
      return std::nullopt;
    } catch (const std::runtime_error& error) {
      if (!is_refusal_in_stall(error.what())) throw;
      return fmt::format("the engine did not respond to the command {}", command);
    }
  });
  return reply;
}

// The call has a thread of its own, so that short connections go on opening while the relay works.
void Rig::await_reply(const std::string& command) {
  reply_ = std::async(std::launch::async, [client = admin::Client(files_.admin_socket()), command,
                                           timeout = 2 * settings_.timeout] {
    return client.call({{"command", command}}, timeout);
  });
  await([&] {
    return reply_.wait_for(0s) == std::future_status::ready
               ? Pending()
               : fmt::format("the relay did not answer the command {}", command);
  });
}

void Rig::turn() {
  os::sleep_until(clock_.now() + turn_interval, signals_.fd());
  if (const auto signal = signals_.next(); signal && !is_ignored_hangup(*signal)) {
    throw Interrupted(*signal);
  }
  // Causes are checked before the broken connections that follow from them.
  for (Process* process : processes()) {
    const std::optional<std::string>& reason = process->exit_reason();
    if (!reason || (is_stopping_ && reason == os::Child::success)) continue;
    throw std::runtime_error(fmt::format("{} ended with {}", process->name(), *reason));
  }
  if (const auto error = read_logs()) throw std::runtime_error("the relay logged " + *error);
  traffic_.turn();
}

std::vector<Process*> Rig::processes() {
  std::vector<Process*> all = traffic_.processes();
  if (relay_) all.insert(all.begin(), &*relay_);
  return all;
}

std::optional<std::string> Rig::read_logs() {
  std::optional<std::string> first_error;
  for (Process* process : processes()) {
    while (const std::optional<std::string> line = process->next_line()) {
      log_.push_back(fmt::format("{}: {:.{}}", process->name(), *line, longest_log_line));
      if (log_.size() > most_log_lines) log_.pop_front();
      if (line->find(" warning: engine not responding") != std::string::npos) ++stalls_;
      const std::size_t error = line->find(" error: ");
      if (error == std::string::npos || first_error || is_refusal_in_stall(*line)) continue;
      const auto is_about = [&](pid_t engine) {
        return line->ends_with(fmt::format(" pid={} detail=\"signal {}\"", engine, SIGKILL));
      };
      if (std::erase_if(killed_, is_about) == 0) first_error = line->substr(error + 1);
    }
  }
  return first_error;
}

std::deque<std::string> Rig::last_log_lines() {
  std::this_thread::sleep_for(last_words_timeout);
  read_logs();
  return log_;
}

}  // namespace ibrelay::soak
