#pragma once

#include "base/os/pages.hpp"
#include "worker/common/registered_memory.hpp"
#include "worker/common/slots.hpp"

namespace ibrelay::worker {

/// Which ring a lane uses: its own few slots, or a borrowed whole window. A posted receive cannot
/// be withdrawn, so the lane changes rings only when the sender has used the last of the old one.
class Window {
 public:
  enum class State : std::uint8_t { whole, small, asked, growing, borrowed, shrinking };
  struct Ring {
    Slots slots;
    PerSide<std::uint32_t> lkeys;
  };

  Window(const Ring& own, std::uint32_t most, const RegisteredMemory* borrowed)
      : state(own.slots.count == most ? State::whole : State::small),
        own_(own),
        most_(most),
        borrowed_(borrowed) {}

  [[nodiscard]] std::uint32_t own_slots() const { return own_.slots.count; }
  [[nodiscard]] std::uint64_t whole_bytes() const {
    return os::round_up(std::uint64_t{most_} * own_.slots.stride, os::page_size);
  }

  /// Ends a change, and returns the ring to use from now on.
  Ring change() {
    state = state == State::growing ? State::borrowed : State::small;
    if (state == State::small) return own_;
    IBRELAY_CHECK(borrowed_->bytes.size() == whole_bytes());
    return {{borrowed_->bytes.data(), most_, own_.slots.size, own_.slots.stride}, borrowed_->lkeys};
  }

  State state;

 private:
  Ring own_;
  std::uint32_t most_;
  const RegisteredMemory* borrowed_;
};

}  // namespace ibrelay::worker
