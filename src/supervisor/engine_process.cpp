#include "supervisor/engine_process.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <thread>

#include "admin/stream.hpp"
#include "cm/greeting.hpp"

namespace ibrelay::supervisor {
namespace {

constexpr std::chrono::seconds start_patience{30};
constexpr std::chrono::milliseconds start_check_interval{20};

}  // namespace

Program::Program(std::string its_path)
    : path(std::move(its_path)), file(open(path.c_str(), O_PATH | O_CLOEXEC), path) {}

EngineProcess::EngineProcess(std::shared_ptr<const Program> program, const EngineStartup& startup,
                             cm::Switchboard& switchboard)
    : program_(std::move(program)),
      id_(startup.generation),
      note_(memfd_create("ibrelay-note", MFD_CLOEXEC), "memfd_create") {
  write_note(note_.get(), to_json(startup));
  os::Descriptor link;
  {
    // Our copies of its ends must close, or its exit would go unseen.
    os::Descriptor its_link;
    os::Descriptor its_requests;
    std::tie(link, its_link) = os::socket_pair(SOCK_SEQPACKET);
    std::tie(requests_, its_requests) = os::socket_pair(SOCK_STREAM);
    child_.emplace(program_->file, std::vector<std::string>{program_->path, "engine"},
                   std::initializer_list<int>{its_link.get(), its_requests.get(), note_.get()});
  }
  if (!cm::await_greeting(link.get(), start_patience)) fail_start();
  switchboard.connect(id_, std::move(link));
}

void EngineProcess::await_start() {
  const os::SteadyClock clock;
  const os::TimePoint deadline = clock.now() + start_patience;
  while (!call({{"command", "started"}}, deadline - clock.now()).value("started", false)) {
    if (ending()) fail_start();
    if (clock.now() >= deadline) throw std::runtime_error("it did not start within 30 s");
    std::this_thread::sleep_for(start_check_interval);
  }
}

void EngineProcess::fail_start() {
  // Its sockets close a moment before its exit status can be had.
  for (int tries = 0; tries < 250 && !ending(); ++tries) {
    std::this_thread::sleep_for(start_check_interval);
  }
  const std::string why = ending().value_or("it closed its link");
  if (read_note(note_.get()).value("bad_input", false)) throw std::invalid_argument(why);
  throw std::runtime_error(why);
}

Json EngineProcess::call(const Json& request, os::Duration patience) {
  const std::unique_lock lock(talking_, patience);
  Json reply = lock ? exchange(request, patience) : Json();
  if (reply.is_object()) return reply;
  return {{"error", "engine " + std::to_string(pid()) + " did not answer; see the log"}};
}

Json EngineProcess::exchange(const Json& request, os::Duration patience) {
  const auto next_line = [&] {
    admin::Received line = admin::receive_until(requests_.get(), "\n", SIZE_MAX, patience);
    reply_owed_ = line.outcome != admin::Received::Outcome::whole;
    return line.text;
  };
  if (reply_owed_) next_line();
  if (reply_owed_ || !admin::send_whole(requests_.get(), admin::to_line(request), patience)) {
    return {};
  }
  Json reply = Json::parse(next_line(), nullptr, /*allow_exceptions=*/false);
  if (reply.contains("routes")) {
    // Kept while no other request can pass this one, so that no count ever falls.
    const std::scoped_lock lock(mutex_);
    if (!child_->ending()) (last_status_ = reply).erase("connections");
  }
  return reply;
}

Json EngineProcess::status(bool with_connections, os::Duration patience) {
  return call({{"command", "status"}, {"connections", with_connections}}, patience);
}

Json EngineProcess::last_status() const {
  const std::scoped_lock lock(mutex_);
  return last_status_;
}

std::optional<std::string> EngineProcess::ending() {
  const std::scoped_lock lock(mutex_);
  if (!child_->ending()) return std::nullopt;
  const Json last_words = read_note(note_.get());
  last_status_ = last_words.value("status", last_status_);
  return last_words.value("error", child_->ending().value_or(""));
}

void EngineProcess::kill() {
  const std::scoped_lock lock(mutex_);
  child_->kill();
}

}  // namespace ibrelay::supervisor
