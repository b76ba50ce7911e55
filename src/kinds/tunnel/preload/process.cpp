#include "kinds/tunnel/preload/process.hpp"

#include <pthread.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace ibrelay::preload {
namespace {

void warn(const std::string& text) { std::fprintf(stderr, "ibrelay: %s\n", text.c_str()); }

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

host::Settings read_settings() {
  RdmaCore::of_program().require();
  host::Settings settings =
      host::Settings::read(variable(host::relay_variable), variable(host::tunnels_variable),
                           variable(host::key_file_variable));
  settings.shows_all_ports = variable(host::all_ports_variable) == "1";
  settings.is_verbose = !variable(host::verbose_variable).empty();
  return settings;
}

/// The process's one instance is never destroyed, since the program's threads may use verbs while
/// it exits.
struct Tunnel {
  os::SteadyClock clock;
  host::Process process{
      read_settings(),
      {clock, [] { std::this_thread::sleep_for(std::chrono::microseconds(200)); }, warn}};
  std::optional<os::Thread> thread;
};

std::mutex starting;
std::atomic<Tunnel*> instance = nullptr;
bool has_failed_to_start = false;

/// Starts the library's thread with all signals blocked, so that they go to the program's threads.
void launch_thread(Tunnel& made) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto restore = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<const sigset_t, decltype(restore)> restorer(&before, restore);
  made.thread.emplace(made.process, "ibrelay", std::nullopt);
}

void make_instance() {
  const std::scoped_lock lock(starting);
  if (instance != nullptr || has_failed_to_start) return;
  try {
    auto made = std::make_unique<Tunnel>();
    // The instance is published first, since the thread opens a device, and that call looks it up.
    Tunnel& kept = *made;
    instance = made.release();
    launch_thread(kept);
    // A forked child has neither the thread nor its parent's verbs objects, so it starts a new
    // tunnel.
    pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  } catch (const std::exception& error) {
    warn(error.what());
    instance = nullptr;
    has_failed_to_start = true;
  }
}

/// Of the processes that open no device, only the one that `ibrelay exec` became says so.
[[gnu::destructor]] void report_at_exit() {
  if (host::Process* process = running()) {
    process->report_at_exit();
  } else if (variable(host::verbose_variable) == std::to_string(getpid())) {
    warn("nothing went through the tunnel from this process, which opened no RDMA device");
  }
}

}  // namespace

bool start() {
  if (host::InternalCall::is_active()) return true;
  if (instance == nullptr) make_instance();
  host::Process* process = running();
  if (process != nullptr && process->links.await_start()) return true;
  errno = ENETUNREACH;
  return false;
}

std::nullptr_t fail_unsupported(const std::string& what) {
  if (start()) running()->runtime.fail_unsupported(what);
  return nullptr;
}

host::Process* running() {
  Tunnel* const tunnel = instance;
  return tunnel != nullptr ? &tunnel->process : nullptr;
}

}  // namespace ibrelay::preload
