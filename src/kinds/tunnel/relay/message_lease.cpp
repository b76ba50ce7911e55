#include "kinds/tunnel/relay/message_lease.hpp"

#include <fmt/format.h>

namespace ibrelay::kinds::tunnel {

void MessageLease::on_request(const worker::LeaseRequest& request) {
  is_relief_ = request.least == 0;
  if (try_to_grant(is_relief_ ? worker::LeaseRequest{request.from, request.most, request.most}
                              : request)) {
    return;
  }
  ++route().memory.shortages;
  if (is_relief_) return order(worker::LeaseCommand::Kind::deny);
  retry(request, now() + owner_.ticket.settings->close_timeout);
}

bool MessageLease::try_to_grant(const worker::LeaseRequest& request) {
  const auto fits = [this, left = budget()](std::uint64_t bytes) {
    return !left.check_room(route(), control::cost_of_lease(bytes), 0);
  };
  if (!fits(request.least)) return false;
  grant(fits(request.most) ? request.most : request.least);
  return true;
}

void MessageLease::retry(const worker::LeaseRequest& request, os::TimePoint deadline) {
  timer_.after(std::chrono::milliseconds(50), [this, request, deadline] {
    if (try_to_grant(request)) return;
    if (now() < deadline) return retry(request, deadline);
    owner_.fail({control::Reason::memory_limit,
                 fmt::format("no room for a message of {} bytes within close_timeout; raise "
                             "memory_limit and the memlock limit",
                             request.least - worker::TunnelStaging::descriptor_bytes)});
  });
}

void MessageLease::on_failure(const Error& error) {
  if (is_relief_) return order(worker::LeaseCommand::Kind::deny);
  owner_.fail({control::Reason::out_of_resources, error.what()});
}

void MessageLease::watch(std::uint64_t uses_before) {
  timer_.after(std::chrono::seconds(1), [this, uses_before] {
    const std::uint64_t uses = tunnel_.lease_uses(owner_.from);
    if (uses != uses_before && !budget().is_exceeded(route())) return watch(uses);
    order(worker::LeaseCommand::Kind::recall);
  });
}

}  // namespace ibrelay::kinds::tunnel
