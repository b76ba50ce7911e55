#include "tools/soak/process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

#include "tools/soak/peer.hpp"

namespace ibrelay::soak {

Process::Process(std::string name, const std::vector<std::string>& arguments)
    : name_(std::move(name)) {
  auto [output, childs_output] = os::socket_pair(SOCK_STREAM);
  auto [control, childs_control] = os::socket_pair(SOCK_SEQPACKET);
  output_ = std::move(output);
  control_ = std::move(control);
  std::vector<std::string> words{program(), "bench-child", "start", "--", program()};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const os::Descriptor file(open(program().c_str(), O_PATH | O_CLOEXEC), program());
  child_.emplace(file, std::move(words),
                 std::initializer_list<int>{childs_output.get(), childs_control.get()});
}

// The whole group is killed, because a frozen engine would outlive its supervisor.
Process::~Process() {
  if (!exit_reason()) kill(-pid(), SIGKILL);
}

const std::string& Process::program() {
  static const std::string path = std::filesystem::read_symlink("/proc/self/exe");
  return path;
}

std::optional<std::string> Process::next_line() {
  std::array<char, 4096> bytes;
  while (unread_.find('\n') == std::string::npos) {
    const ssize_t count = recv(output_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (count <= 0) return std::nullopt;
    unread_.append(bytes.data(), static_cast<std::size_t>(count));
  }
  std::string line = unread_.substr(0, unread_.find('\n'));
  unread_.erase(0, line.size() + 1);
  return line;
}

void become_child(std::vector<std::string> command) {
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int standard : {STDOUT_FILENO, STDERR_FILENO}) {
    if (dup2(output_descriptor, standard) < 0) throw Error("dup2", errno);
  }
  // If the soak is a systemd service, its relay must not speak for it.
  unsetenv("NOTIFY_SOCKET");
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  execv(words.front(), words.data());
  throw Error(command.front(), errno);
}

}  // namespace ibrelay::soak
