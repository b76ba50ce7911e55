#include "worker/task_memory.hpp"

#include <array>
#include <map>
#include <mutex>
#include <vector>

#include "base/os/mailbox.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) void()
#define ASAN_UNPOISON_MEMORY_REGION(start, size) void()
#endif

namespace ibrelay::worker {
namespace {

constexpr std::size_t blocks_per_array = 64;

struct alignas(os::cache_line) Line {
  std::array<std::byte, os::cache_line> bytes;
};

struct Blocks {
  std::vector<std::vector<Line>> arrays;
  /// It has room for every block, so freeing one cannot fail.
  std::vector<Line*> free;
};

struct TaskMemory {
  std::mutex mutex;
  std::map<std::size_t, Blocks> by_size;
};

TaskMemory& task_memory() {
  // It is never destroyed, since a task may outlive the other static objects.
  static TaskMemory& memory = *new TaskMemory;
  return memory;
}

}  // namespace

void* allocate_task(std::size_t size) {
  const std::scoped_lock lock(task_memory().mutex);
  Blocks& blocks = task_memory().by_size[size];
  if (blocks.free.empty()) {
    const std::size_t stride = (size + os::cache_line - 1) / os::cache_line | 1;
    blocks.free.reserve((blocks.arrays.size() + 1) * blocks_per_array);
    std::vector<Line>& array = blocks.arrays.emplace_back(blocks_per_array * stride);
    for (std::size_t index = blocks_per_array; index-- != 0;) {
      blocks.free.push_back(&array[index * stride]);
    }
  }
  Line* const block = blocks.free.back();
  blocks.free.pop_back();
  ASAN_UNPOISON_MEMORY_REGION(block, size);
  return block;
}

void free_task(void* block, std::size_t size) noexcept {
  const std::scoped_lock lock(task_memory().mutex);
  ASAN_POISON_MEMORY_REGION(block, size);
  task_memory().by_size.find(size)->second.free.push_back(static_cast<Line*>(block));
}

}  // namespace ibrelay::worker
