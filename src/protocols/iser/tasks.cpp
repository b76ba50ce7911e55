#include "protocols/iser/tasks.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "protocols/iser/format.hpp"

namespace ibrelay::protocols::iser {
namespace {

bool aborts(const Task& management, const Task& task) {
  if (task.serial == 0 || task.serial > management.serial || task.opcode != pdu::command) {
    return false;
  }
  switch (management.function) {
    case request::abort_task: return task.tag == management.referenced_tag;
    case request::abort_task_set:
    case request::clear_task_set:
    case request::reset_unit: return task.lun == management.lun;
    case request::warm_reset:
    case request::cold_reset: return true;
    default: return false;
  }
}

}  // namespace

Tasks::Tasks(std::uint32_t depth)
    : entries_(depth + max_immediate), free_entries_(entries_.size()), free_in_window_(depth) {
  std::iota(free_entries_.begin(), free_entries_.end(), 0);
}

std::optional<std::size_t> Tasks::begin(Bytes message) {
  const Task task{.serial = ++last_serial_,
                  .lun = pdu::lun.get(message),
                  .tag = pdu::tag.get(message),
                  .referenced_tag = request::referenced_tag.get(message),
                  .function = static_cast<std::uint8_t>(pdu::flags.get(message) & 0x7f),
                  .opcode = opcode_of(message),
                  .is_immediate = (pdu::opcode.get(message) & pdu::immediate_bit) != 0};
  if (free_entries_.empty() || (!task.is_immediate && free_in_window_ == 0)) return std::nullopt;
  if (!task.is_immediate) {
    next_cmd_sn_ = request::cmd_sn.get(message) + 1;
    --free_in_window_;
  } else if (task.opcode == pdu::login) {
    next_cmd_sn_ = request::cmd_sn.get(message);
  }
  const std::size_t index = free_entries_.back();
  free_entries_.pop_back();
  entries_[index] = task;
  return index;
}

Task Tasks::end(std::size_t index) {
  IBRELAY_CHECK(entries_[index].serial != 0);
  if (!entries_[index].is_immediate) ++free_in_window_;
  free_entries_.push_back(index);
  return std::exchange(entries_[index], {});
}

void Tasks::end_aborted(const Task& management, AdapterEvents& events) {
  for (std::size_t index = 0; index < entries_.size(); ++index) {
    if (aborts(management, entries_[index])) events.abandon(end(index).tag);
  }
}

bool Tasks::has(std::uint32_t tag) const {
  return std::ranges::any_of(
      entries_, [tag](const Task& task) { return task.serial != 0 && task.tag == tag; });
}

void Tasks::narrow_window(Bytes reply) const {
  const std::uint32_t highest = next_cmd_sn_ + free_in_window_ - 1;
  // Command numbers wrap around, so they are compared by their signed difference.
  if (static_cast<std::int32_t>(response::max_cmd_sn.get(reply) - highest) > 0) {
    response::max_cmd_sn.set(reply, highest);
  }
}

}  // namespace ibrelay::protocols::iser
