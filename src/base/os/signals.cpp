#include "base/os/signals.hpp"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

namespace ibrelay::os {

Signals::Signals(std::initializer_list<int> wanted) {
  sigset_t set{};
  for (const int signal : wanted) sigaddset(&set, signal);
  pthread_sigmask(SIG_BLOCK, &set, nullptr);
  descriptor_ = Descriptor(signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK), "signalfd");
}

std::optional<int> Signals::next() const {
  signalfd_siginfo details{};
  if (read(fd(), &details, sizeof(details)) != sizeof(details)) return std::nullopt;
  return static_cast<int>(details.ssi_signo);
}

}  // namespace ibrelay::os
