#include "base/os/child.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

namespace ibrelay::os {

Child::Child(const Descriptor& program, std::vector<std::string> arguments,
             std::initializer_list<int> inherited) {
  // Duplicate the descriptors above the numbers that the child will get, so that one dup2 cannot
  // overwrite the source of another.
  const int program_number = first_inherited + static_cast<int>(inherited.size());
  std::vector<Descriptor> copies;
  const auto copy = [&](int descriptor) {
    copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, program_number + 1), "fcntl");
  };
  for (const int descriptor : inherited) copy(descriptor);
  copy(program.get());

  std::vector<char*> words(arguments.size() + 1);
  std::ranges::transform(arguments, words.begin(), [](std::string& word) { return word.data(); });
  const std::string path = fmt::format("/proc/self/fd/{}", program_number);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int code = 0;
  for (int number = first_inherited; const Descriptor& each : copies) {
    if (code == 0) code = posix_spawn_file_actions_adddup2(&actions, each.get(), number++);
  }
  if (code == 0) code = posix_spawn(&pid_, path.c_str(), &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) throw Error(arguments.front(), code, "check that this user can run it");
}

const std::optional<std::string>& Child::exit_reason() {
  if (!exit_reason_) wait(WNOHANG);
  return exit_reason_;
}

void Child::kill() {
  if (exit_reason()) return;
  ::kill(pid_, SIGKILL);
  wait(0);
}

void Child::wait(int options) {
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(pid_, &status, options)) == 0) return;
  exit_reason_ = WIFSIGNALED(status) ? fmt::format("signal {}", WTERMSIG(status))
                                     : fmt::format("exit status {}", WEXITSTATUS(status));
}

std::string program_path() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the kernel passes it.
  return std::filesystem::absolute(reinterpret_cast<const char*>(getauxval(AT_EXECFN)));
}

std::pair<Descriptor, Descriptor> socket_pair(int type) {
  std::array<int, 2> ends{-1, -1};
  socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data());
  return {Descriptor(ends[0], "socketpair"), Descriptor(ends[1], "socketpair")};
}

}  // namespace ibrelay::os
