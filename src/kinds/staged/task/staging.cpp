#include "kinds/staged/task/staging.hpp"

#include <algorithm>

namespace ibrelay::worker {

Staging::Staging(const Task& task, const RegisteredMemory& own, const protocols::Shape& shape)
    : free_regions_(region_budget(shape)),
      waiting_(shape.max_requests),
      own_{own, {own.bytes.size(), region_budget(shape)}},
      leased_{{}, {0, region_budget(shape)}},
      lease_(task, Side::client),
      most_bytes_(shape.staging_size) {
  IBRELAY_ASSERT(shape.max_regions <= protocols::most_regions);
}

/// The first request in the queue needs `length` bytes, and has found no room.
[[gnu::noinline]] void Staging::request_lease(std::uint64_t length) {
  // Such a request closes its connection.
  if (length > most_bytes_) return;
  if (area_ == &leased_ && length > leased_.memory.bytes.size()) {
    // This lease is too small. A larger one is requested once it has been returned.
    lease_.begin_return();
    area_ = &own_;
  }
  if (lease_.state() != BufferLease::State::none || !may_lease_) return;
  lease_.request(std::min(std::max(length, 2 * own_.memory.bytes.size()), most_bytes_),
                 most_bytes_);
}

void Staging::on_lease(const LeaseCommand& command) {
  lease_.apply(command);
  if (command.kind == LeaseCommand::Kind::grant) {
    leased_.memory = lease_.memory();
    leased_.arena.resize(std::min(leased_.memory.bytes.size(), most_bytes_));
  }
  area_ = lease_.state() == BufferLease::State::granted ? &leased_ : &own_;
}

[[gnu::cold]] bool Staging::return_lease_if_unused() {
  if (!leased_.arena.is_unused()) return false;
  leased_.memory = {};
  lease_.give_back();
  return true;
}

}  // namespace ibrelay::worker
