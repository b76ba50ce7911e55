// Answers each reader of the named pipe $REPORT_HEAP with the KiB that the process has allocated
// and not freed.
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <fstream>
#include <thread>

namespace {

void serve(const char* pipe) {
  for (;;) {
    std::ofstream reader(pipe);
    if (!reader) return;
    const struct mallinfo2 heap = mallinfo2();
    reader << (heap.uordblks + heap.hblkhd) / 1024 << std::endl;
    // A reader takes one line, and must have closed the pipe before it is opened for the next.
    reader.close();
    sleep(1);
  }
}

[[gnu::constructor]] void start() {
  const char* const pipe = std::getenv("REPORT_HEAP");
  if (pipe == nullptr) return;
  // The thread must not take the signals that the program blocks in order to read them itself.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(serve, pipe).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace
