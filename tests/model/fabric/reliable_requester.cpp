// The sending side of a reliable connection. Requests reach the responder one by one, in order;
// their acknowledgements follow later, also in order.

#include <utility>

#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

constexpr unsigned unlimited_rnr_retries = 7;
constexpr std::uint32_t psn_mask = 0xffffff;

/// Schedules a step of the QP's, which a reset cancels.
void later(Qp& qp, Duration delay, void (*step)(Qp&)) {
  state().after(delay, [&qp, step, resets = qp.resets] {
    if (qp.resets == resets) step(qp);
  });
}

/// The codes 1, 2, 3, 4, 5, 6 stand for 10, 20, 30, 40, 60, 80 us, and so on; 0 is the longest.
Duration rnr_timer(std::uint8_t code) {
  if (code == 1) return 10us;
  const int step = code == 0 ? 32 : code;
  return (step % 2 == 0 ? 20us : 30us) * (1 << (step / 2 - 1));
}

/// Zero on RoCE, which has one partition.
unsigned partition_of(const Qp& qp) {
  constexpr unsigned without_membership = 0x7fff;
  return qp.port().is_infiniband()
             ? qp.port().partitions.at(qp.attributes.pkey_index) & without_membership
             : 0;
}

/// The QP that would answer now. One that expects another sender or sequence stays silent.
Qp* responder_for(const Qp& qp) {
  const Port* port = state().follow(qp, qp.attributes.ah_attr);
  Qp* peer = state().queue_pair(qp.attributes.dest_qp_num);
  const bool answers = port != nullptr && peer != nullptr && peer->can_receive() &&
                       &peer->port() == port && peer->attributes.dest_qp_num == qp.qp_num &&
                       ((peer->attributes.rq_psn + peer->requests_taken) & psn_mask) ==
                           ((qp.attributes.sq_psn + qp.requests_delivered) & psn_mask) &&
                       partition_of(*peer) == partition_of(qp) &&
                       state().follow(*peer, peer->attributes.ah_attr) == &qp.port();
  return answers ? peer : nullptr;
}

/// Schedules `retry` after one ACK timeout. Returns false if the retries have run out.
bool wait_for_timeout(Qp& qp, unsigned& timeouts, void (*retry)(Qp&)) {
  if (timeouts++ > qp.attributes.retry_cnt) return false;
  if (qp.attributes.timeout != 0) {
    later(qp, 4096ns * (1LL << qp.attributes.timeout), retry);
  }
  return true;
}

void fail_oldest(Qp& qp, ibv_wc_status status) {
  qp.complete_send(status);
  qp.enter_error();
}

void acknowledge_soon(Qp& qp);

void acknowledge(Qp& qp) {
  if (qp.current_state() != IBV_QPS_RTS) return;
  // The first acknowledgement is already on its way. Only a retry needs the peer to be alive.
  const bool arrives = qp.acknowledge_timeouts == 0
                           ? state().follow(qp, qp.attributes.ah_attr) != nullptr
                           : responder_for(qp) != nullptr;
  if (qp.sends.front().awaits_peer && !arrives) {
    if (!wait_for_timeout(qp, qp.acknowledge_timeouts, acknowledge)) {
      fail_oldest(qp, IBV_WC_RETRY_EXC_ERR);
    }
    return;
  }
  qp.acknowledging = false;
  qp.acknowledge_timeouts = 0;
  for (std::size_t count = 1 + state().random.index(qp.executed); count > 0; --count) {
    if (qp.sends.front().status != IBV_WC_SUCCESS) return fail_oldest(qp, qp.sends.front().status);
    qp.complete_send(IBV_WC_SUCCESS);
    --qp.executed;
  }
  acknowledge_soon(qp);
}

void acknowledge_soon(Qp& qp) {
  if (qp.executed == 0 || std::exchange(qp.acknowledging, true)) return;
  later(qp, state().delay(state().timing.acknowledgement), acknowledge);
}

/// After a failure `transmitting` stays set, so nothing more goes out.
void settle(Qp& qp, ibv_wc_status status, bool awaits_peer) {
  SendWork& work = qp.sends[qp.executed++];
  work.status = status;
  work.awaits_peer = awaits_peer;
  qp.transmit_timeouts = qp.rnr_retries = 0;
  qp.transmitting = status != IBV_WC_SUCCESS;
  acknowledge_soon(qp);
  send_reliably(qp);
}

void transmit(Qp& qp) {
  if (qp.current_state() != IBV_QPS_RTS) return;
  SendWork& work = qp.sends[qp.executed];
  const auto is_fetch = [](const SendWork& each) { return fetches(each.request.opcode); };
  if ((work.request.send_flags & IBV_SEND_FENCE) != 0 &&
      std::any_of(qp.sends.begin(), qp.sends.begin() + static_cast<std::ptrdiff_t>(qp.executed),
                  is_fetch)) {
    later(qp, state().timing.acknowledgement, transmit);
    return;
  }
  if (const auto entries = std::exchange(work.unclaimed, std::nullopt)) work.claim(qp.pd, *entries);
  if (!work.buffer.valid()) return settle(qp, IBV_WC_LOC_PROT_ERR, false);
  Qp* responder = responder_for(qp);
  if (responder == nullptr) {
    if (!wait_for_timeout(qp, qp.transmit_timeouts, transmit)) {
      settle(qp, IBV_WC_RETRY_EXC_ERR, false);
    }
    return;
  }
  const Response response = respond(*responder, work);
  if (response.not_ready == nullptr) {
    ++qp.requests_delivered;
    ++responder->requests_taken;
    return settle(qp, response.status, true);
  }

  qp.transmit_timeouts = 0;
  qp.rnr_period = rnr_timer(responder->attributes.min_rnr_timer);
  if (qp.attributes.rnr_retry == unlimited_rnr_retries) {
    // The tries that are bound to fail are skipped, so a stall of a minute costs nothing.
    qp.waiting_since = state().now;
    response.not_ready->waiting.push_back(&qp);
  } else if (qp.rnr_retries++ < qp.attributes.rnr_retry) {
    later(qp, qp.rnr_period, transmit);
  } else {
    settle(qp, IBV_WC_RNR_RETRY_EXC_ERR, false);
  }
}

void wake(Qp& qp) {
  if (!qp.waiting_since) return;
  const Duration waited = state().now - *qp.waiting_since;
  qp.waiting_since.reset();
  later(qp, qp.rnr_period - waited % qp.rnr_period, transmit);
}

}  // namespace

void send_reliably(Qp& qp) {
  if (qp.executed >= qp.sends.size() || std::exchange(qp.transmitting, true)) return;
  later(qp, state().delay(state().timing.wire), transmit);
}

void wake_senders(ReceiveQueue& queue) {
  for (Qp* sender : queue.waiting) wake(*sender);
  queue.waiting.clear();
}

void wake_all_senders() {
  for (const auto& [number, qp] : state().queue_pairs) wake(*qp);
}

}  // namespace ibrelay::model
