#include <mutex>

#include "fabric/fabric.hpp"

// ThreadSanitizer's runtime defines these. Without it they are null.
extern "C" {
[[gnu::weak]] void AnnotateIgnoreSyncBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncEnd(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}

namespace ibrelay::model {
namespace {

std::mutex fabric_mutex;
thread_local int locks_held = 0;

}  // namespace

Lock::Lock() {
  if (locks_held++ > 0) return;
  if (AnnotateIgnoreSyncBegin != nullptr) {
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  }
  fabric_mutex.lock();
}

Lock::~Lock() {
  if (--locks_held > 0) return;
  fabric_mutex.unlock();
  if (AnnotateIgnoreSyncEnd != nullptr) {
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
  }
}

}  // namespace ibrelay::model
