#include <thread>

#include "pair.hpp"

namespace ibrelay::verbs_cases {

// The lab's guest has the device already.
std::shared_ptr<void> set_up_device() { return nullptr; }

void pass_a_millisecond() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

}  // namespace ibrelay::verbs_cases
