#include "control/session/rnr_tuner.hpp"

#include <algorithm>

namespace ibrelay::control {
namespace {

std::uint64_t mean_message_size(const worker::Circuit& circuit, worker::Side from) {
  constexpr std::uint64_t assumed_until_known = std::uint64_t{64} << 10;
  const worker::Traffic& traffic = circuit.traffic(from);
  std::uint64_t bytes = traffic.bytes.get();
  if (const worker::StagingCounters* staging = circuit.staging(from)) {
    bytes += staging->pulled_bytes.get() + staging->pushed_bytes.get();
  }
  const std::uint64_t messages = traffic.received.get();
  return messages != 0 ? bytes / messages : assumed_until_known;
}

}  // namespace

os::Duration rnr_delay_under(const config::RateLimits& limits, std::uint32_t window,
                             std::uint64_t message_size) {
  const auto seconds_for = [](std::uint64_t amount, std::optional<std::uint64_t> per_second) {
    return per_second ? static_cast<double>(amount) / static_cast<double>(*per_second) : 0;
  };
  const std::chrono::duration<double> for_each_message(
      std::max({seconds_for(message_size, limits.max_bandwidth),
                seconds_for(message_size, limits.max_bandwidth_per_client),
                seconds_for(1, limits.max_rate), seconds_for(1, limits.max_rate_per_client)}));
  return std::clamp(
      std::chrono::duration_cast<os::Duration>(for_each_message * std::max(window / 4, 1U)),
      shortest_auto_rnr_delay, longest_auto_rnr_delay);
}

void RnrTuner::start(const config::RateLimits& limits) {
  if (ticket_.settings->rnr_delay) return;
  limits_ = limits;
  // Tuning starts in a later turn, since the caller may not have made its QPs ready yet.
  timer_.after({}, [this] { tune(std::chrono::milliseconds(125)); });
}

void RnrTuner::tune(os::Duration until_next) {
  const worker::Circuit* circuit = owner_.running();
  // A staged client always finds a receive posted, so it never gets an RNR NAK.
  if (circuit == nullptr || circuit->client_repeats_requests()) return;
  for (const worker::Side from : worker::both_sides) {
    ibv_qp_attr attributes{.min_rnr_timer = rnr_timer_code(rnr_delay_under(
                               limits_, circuit->window(from), mean_message_size(*circuit, from)))};
    const QueuePair& qp = circuit->receiving_qp(from);
    // A QP that is not connected yet is tuned in a later round, and one that has failed never.
    if (attributes.min_rnr_timer != codes_[from] && is_in_state(qp, IBV_QPS_RTS) &&
        ibv_modify_qp(qp.get(), &attributes, IBV_QP_MIN_RNR_TIMER) == 0) {
      codes_[from] = attributes.min_rnr_timer;
    }
  }
  if (limits_ == config::RateLimits{.weight = limits_.weight}) return;
  timer_.after(until_next, [this, until_next] {
    tune(std::min<os::Duration>(2 * until_next, std::chrono::seconds(2)));
  });
}

}  // namespace ibrelay::control
