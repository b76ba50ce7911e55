#include "control/memory/lease.hpp"

#include "base/os/assert.hpp"
#include "control/memory/error_from.hpp"

namespace ibrelay::control {

void Lease::on(const worker::LeaseRequest& request) {
  if (size_ == 0) return on_request(request);
  next_request_ = request;
}

// The helper takes its jobs in order, and the job that frees the circuit comes after these. So the
// circuit and its session outlast them.

void Lease::grant(std::uint64_t size) {
  IBRELAY_ASSERT(size_ == 0 && !is_stopped_);
  size_ = size;
  total_ += size;
  reservation_ = owner_.admission.reserve_lease(owner_.ticket.route, size);
  const auto map = [this, size] {
    failure_ = error_from([&] { owner_.circuit.map_lease(owner_.from, size); });
  };
  owner_.memory_helper.run(map, [this] {
    if (is_stopped_) return;
    if (const std::optional<Error> error = std::exchange(failure_, std::nullopt)) {
      drop_reservation();
      return on_failure(*error);
    }
    ++route().memory.loans;
    order(worker::LeaseCommand::Kind::grant);
    on_granted();
  });
}

void Lease::on_returned() {
  timer_.cancel();
  const auto unmap = [this] { owner_.circuit.free_lease(owner_.from); };
  owner_.memory_helper.run(unmap, [this] {
    drop_reservation();
    if (is_stopped_) return;
    on_unmapped(next_request_.has_value());
    if (const auto request = std::exchange(next_request_, std::nullopt)) on_request(*request);
  });
}

void Lease::stop() {
  is_stopped_ = true;
  timer_.cancel();
}

void Lease::drop_reservation() {
  total_ -= std::exchange(size_, 0);
  reservation_.reset();
}

}  // namespace ibrelay::control
