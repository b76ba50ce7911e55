#include "engine_bench/device.hpp"

namespace ibrelay::bench::device {

const DeviceKind kind = DeviceKind::null;

worker::PerSide<std::string> prepare(const Options& options) {
  null_device::Settings settings{.batch = options.batch, .interleave = options.interleave};
  settings.max_cqe = options.max_cqe.value_or(settings.max_cqe);
  null_device::configure(settings);
  return {null_device::first_name, null_device::second_name};
}

void feed(const Feed& feed) { null_device::feed(feed.qp, feed.size, feed.peer); }

void stop_feeding(ibv_qp* qp) { null_device::stop_feeding(qp); }

/// This device works within the verbs.
void work(const void* /*poller*/) {}

std::vector<std::byte*> posted_on(ibv_qp* qp) { return null_device::posted_on(qp); }

Tally received_on(ibv_qp* qp) { return null_device::received_on(qp); }

Tally sent_on(ibv_qp* qp) { return null_device::sent_on(qp); }

}  // namespace ibrelay::bench::device
