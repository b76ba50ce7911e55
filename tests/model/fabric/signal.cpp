#include "fabric/signal.hpp"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <system_error>

#include "fabric/state.hpp"

namespace ibrelay::model {
namespace {

int open_signals = 0;

}  // namespace

int Signal::open_count() { return open_signals; }

Signal::Signal() : fd_(eventfd(0, EFD_CLOEXEC)) {
  if (fd_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  ++open_signals;
}

void Signal::set(bool raised) {
  if (raised == raised_ || fd_ < 0) return;
  raised_ = raised;
  eventfd_t count = 0;
  if ((raised ? eventfd_write(fd_, 1) : eventfd_read(fd_, &count)) != 0) {
    state().violation("an event descriptor was closed or read behind the library's back");
  }
  if (raised) ++state().signals_raised;
}

void Signal::refuse_read(const char* call) {
  nonblocking_ = nonblocking_ || (fcntl(fd_, F_GETFL) & O_NONBLOCK) != 0;
  if (!nonblocking_) state().violation(std::string(call) + " would block");
  errno = EAGAIN;
}

void Signal::close() {
  if (fd_ < 0) return;
  ::close(fd_);
  --open_signals;
  fd_ = -1;
}

}  // namespace ibrelay::model
