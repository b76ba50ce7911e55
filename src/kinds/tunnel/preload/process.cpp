#include "kinds/tunnel/preload/process.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

namespace ibrelay::preload {
namespace {

void complain(const std::string& text) { std::fprintf(stderr, "ibrelay: %s\n", text.c_str()); }

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

/// It is never destroyed, since a program's threads may use verbs until the very end.
struct Tunnel {
  os::SteadyClock clock;
  host::Process process{
      host::Settings::read(variable(host::relay_variable), variable(host::key_file_variable)),
      {clock, [] { std::this_thread::sleep_for(std::chrono::microseconds(200)); }, complain}};
  std::optional<os::Thread> thread;
};

std::mutex starting;
std::atomic<Tunnel*> instance = nullptr;
bool is_hopeless = false;

/// A program's signals are for its own threads.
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
  if (instance != nullptr || is_hopeless) return;
  try {
    auto made = std::make_unique<Tunnel>();
    // The thread opens a device, which must find the instance.
    Tunnel& kept = *made;
    instance = made.release();
    launch_thread(kept);
    // A child has no thread, and none of its parent's verbs objects. It starts afresh.
    pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  } catch (const std::exception& error) {
    complain(error.what());
    instance = nullptr;
    is_hopeless = true;
  }
}

}  // namespace

void* next(const char* name) { return dlsym(RTLD_NEXT, name); }

bool start() {
  if (host::Inside::now()) return true;
  if (instance == nullptr) make_instance();
  host::Process* process = running();
  if (process != nullptr && process->links.await_start()) return true;
  errno = ENETUNREACH;
  return false;
}

std::nullptr_t refuse(const std::string& what) {
  if (start()) running()->core.refuse(what);
  return nullptr;
}

host::Process* running() {
  Tunnel* const tunnel = instance;
  return tunnel != nullptr ? &tunnel->process : nullptr;
}

}  // namespace ibrelay::preload
