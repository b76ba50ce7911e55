// Making, changing and destroying QPs.

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

constexpr std::uint32_t most_sge = 16;

/// The attributes that a change of state must and may carry, as the kernel lists them.
struct Transition {
  int required = 0;
  int optional = 0;
};

std::optional<Transition> transition_for(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
  const bool datagrams = type == IBV_QPT_UD;
  const bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
  const bool requests = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
  const int access = datagrams ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  const int initial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | access;
  const int later = IBV_QP_CUR_STATE | access | (responds ? IBV_QP_MIN_RNR_TIMER : 0);

  if (to == IBV_QPS_ERR) return Transition{};
  if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) return Transition{initial, 0};
  if (from == IBV_QPS_INIT && to == IBV_QPS_INIT) return Transition{0, initial};
  if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
    const int path = datagrams ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
    return Transition{path | (responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
                      IBV_QP_PKEY_INDEX | access};
  }
  if (from == IBV_QPS_RTR && to == IBV_QPS_RTS) {
    const int retries = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    return Transition{IBV_QP_SQ_PSN | (datagrams ? 0 : IBV_QP_TIMEOUT) | (requests ? retries : 0),
                      later};
  }
  if (from == IBV_QPS_RTS && to == IBV_QPS_RTS) return Transition{0, later};
  return std::nullopt;
}

ibv_qp_attr merged(ibv_qp_attr current, const ibv_qp_attr& change, int mask) {
  const auto take = [&](int flag, auto member) {
    if ((mask & flag) != 0) current.*member = change.*member;
  };
  take(IBV_QP_STATE, &ibv_qp_attr::qp_state);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  return current;
}

bool within_limits(const ibv_qp_attr& attributes, const DeviceSpec& spec) {
  return attributes.port_num >= 1 && attributes.port_num <= spec.ports &&
         std::max(attributes.max_rd_atomic, attributes.max_dest_rd_atomic) <= spec.max_rd_atomic &&
         std::max(attributes.retry_cnt, attributes.rnr_retry) <= 7 &&
         std::max(attributes.timeout, attributes.min_rnr_timer) <= 31;
}

bool within_limits(const ibv_qp_cap& capacity, ibv_qp_type type, const Card& card) {
  const std::uint32_t deepest_send_queue =
      type == IBV_QPT_UD ? card.deepest_ud_send_queue : card.deepest_rc_send_queue;
  return capacity.max_send_wr <= deepest_send_queue &&
         capacity.max_recv_wr <= card.deepest_receive_queue &&
         std::max(capacity.max_send_sge, capacity.max_recv_sge) <= most_sge &&
         capacity.max_inline_data <= card.most_inline_bytes;
}

void number_queue_pair(Qp& qp, ibv_qp_type type) {
  qp.context = &qp.origin->context;
  qp.qp_type = type;
  qp.qp_num = state().take_number(qp.host->free_qp_numbers);
  qp.ece_options = qp.origin->device().spec.card.ece_options;
  state().queue_pairs[qp.qp_num] = &qp;
}

ibv_qp* create_xrc_receiver(const ibv_qp_init_attr_ex& attributes) {
  if ((attributes.comp_mask & IBV_QP_INIT_ATTR_XRCD) == 0) return no_object(EINVAL);
  auto& xrcd = *static_cast<Xrcd*>(attributes.xrcd);
  auto& shared = state().make<Qp>("XRC receive QP", *xrcd.host);
  shared.origin = xrcd.origin;
  shared.domain = xrcd.domain.get();
  number_queue_pair(shared, IBV_QPT_XRC_RECV);
  return &make_xrc_handle(xrcd, shared, attributes.qp_context);
}

void check_pollers(const Qp& qp) {
  if (!qp.origin->device().spec.card.locks_both_cqs || qp.send_cq == nullptr) return;
  const void* sends = static_cast<const Cq*>(qp.send_cq)->poller;
  const void* receives = static_cast<const Cq*>(qp.recv_cq)->poller;
  if (sends != nullptr && receives != nullptr && sends != receives) {
    state().violation("two threads poll the CQs of one QP, which can deadlock on this card");
  }
}

void remove_queue_pair(Qp& qp) {
  check_pollers(qp);
  qp.halt();
  qp.sends.clear();
  qp.receives.posted.clear();
  state().queue_pairs.erase(qp.qp_num);
  if (qp.host->reuses_numbers) qp.host->free_qp_numbers.push_back(qp.qp_num);
  if (!state().quirks.destroy_purges_completions) return;
  for (ibv_cq* cq : {qp.send_cq, qp.recv_cq}) {
    if (cq == nullptr) continue;
    std::erase_if(static_cast<Cq*>(cq)->entries,
                  [&](const Cq::Entry& entry) { return entry.completion.qp_num == qp.qp_num; });
  }
}

/// Forgets its work and its completions, as the drivers do that reuse a QP.
void reset_queue_pair(Qp& qp) {
  qp.halt();
  qp.sends.clear();
  qp.receives.posted.clear();
  for (ibv_cq* cq : {qp.send_cq, qp.recv_cq}) {
    std::erase_if(static_cast<Cq*>(cq)->entries,
                  [&](const Cq::Entry& entry) { return entry.completion.qp_num == qp.qp_num; });
  }
  qp.attributes = {.qp_state = IBV_QPS_RESET, .cap = qp.attributes.cap};
  qp.state = IBV_QPS_RESET;
  qp.send_slots.used = qp.receives.slots.used = qp.unsignalled_sends = 0;
  qp.executed = 0;
  qp.requests_delivered = qp.requests_taken = 0;
  ++qp.resets;
  qp.transmitting = qp.acknowledging = qp.heard_from_peer = false;
}

Qp& behind(ibv_qp* handle) {
  auto& qp = *static_cast<Qp*>(handle);
  return qp.shared != nullptr ? *qp.shared : qp;
}

}  // namespace

bool is_valid_path(Device& device, const ibv_ah_attr& path) {
  if (path.port_num < 1 || path.port_num > device.ports.size()) return false;
  const Port& port = device.port(path.port_num);
  if (port.is_infiniband() ? path.dlid == 0 : path.is_global == 0) return false;
  return path.grh.sgid_index < port.gids.size() && port.gids[path.grh.sgid_index];
}

ibv_qp* create_queue_pair(ibv_context* context, ibv_qp_init_attr_ex* attributes) {
  const Call call("ibv_create_qp");
  if (const int code = call.refusal(Context::of(context))) return no_object(code);
  const DeviceSpec& spec = Context::of(context).device().spec;
  const ibv_qp_type type = attributes->qp_type;
  const bool xrc = type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
  const bool has_flags = (attributes->comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) != 0;
  const bool blocks = has_flags && attributes->create_flags == IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
  if (xrc ? !spec.xrc : type != IBV_QPT_RC && type != IBV_QPT_UD) return no_object(EOPNOTSUPP);
  if (blocks && !spec.blocks_own_multicast) return no_object(EOPNOTSUPP);
  if (type == IBV_QPT_XRC_RECV) return create_xrc_receiver(*attributes);

  ibv_cq* recv_cq = xrc ? attributes->send_cq : attributes->recv_cq;
  if (!within_limits(attributes->cap, type, spec.card)) return no_object(EINVAL);
  if ((attributes->comp_mask & IBV_QP_INIT_ATTR_PD) == 0) return no_object(EINVAL);
  if (!call.accepts(*static_cast<Pd*>(attributes->pd))) return no_object(EINVAL);
  for (ibv_cq* cq : {attributes->send_cq, recv_cq}) {
    if (cq == nullptr || cq->context != context || !static_cast<Cq*>(cq)->alive) {
      return no_object(call.misuse("a CQ is missing, destroyed or of another context"));
    }
  }
  auto& domain = *static_cast<Pd*>(attributes->pd);
  auto& qp = state().make<Qp>("QP", domain);
  qp.thread_domain = domain.thread_domain;
  static_cast<ibv_qp&>(qp) = {context,
                              attributes->qp_context,
                              domain.protection != nullptr ? domain.protection : &domain,
                              attributes->send_cq,
                              recv_cq,
                              attributes->srq};
  number_queue_pair(qp, type);
  qp.depend_on(*static_cast<Cq*>(qp.send_cq));
  qp.depend_on(*static_cast<Cq*>(qp.recv_cq));
  if (qp.srq != nullptr) qp.depend_on(*static_cast<Srq*>(qp.srq));
  qp.attributes.cap = attributes->cap;
  qp.signal_all = attributes->sq_sig_all != 0;
  qp.blocks_own_multicast = blocks;
  qp.send_slots.capacity = attributes->cap.max_send_wr;
  qp.receives.slots.capacity = attributes->cap.max_recv_wr;
  qp.receives.max_sge = attributes->cap.max_recv_sge;
  return &qp;
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  const ibv_qp_init_attr& plain = *qp_init_attr;
  ibv_qp_init_attr_ex extended{plain.qp_context, plain.send_cq,       plain.recv_cq,
                               plain.srq,        plain.cap,           plain.qp_type,
                               plain.sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
  const Lock lock;
  return create_queue_pair(pd->context, &extended);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const Call call("ibv_modify_qp");
  if (!call.accepts(*static_cast<Qp*>(qp))) return EINVAL;
  Qp& changing = behind(qp);
  const ibv_qp_attr wanted = merged(changing.attributes, *attr, attr_mask);
  if ((attr_mask & IBV_QP_STATE) != 0 && wanted.qp_state == IBV_QPS_RESET) {
    state().as_card([qp](auto& card) { card.reset(qp); });
    reset_queue_pair(changing);
    return 0;
  }
  const bool to_error = (attr_mask & IBV_QP_STATE) != 0 && wanted.qp_state == IBV_QPS_ERR;
  if (!to_error) {
    if (const int code = call.refusal(changing, qp)) return code;
    if (changing.current_state() == IBV_QPS_ERR) return EINVAL;
  } else if (changing.origin->stale() && state().quirks.removal_is_fatal) {
    return EIO;
  }

  const auto transition = transition_for(qp->qp_type, changing.current_state(), wanted.qp_state);
  if (!transition) return call.misuse("no such change of state");
  if ((attr_mask & transition->required) != transition->required ||
      (attr_mask & ~(transition->required | transition->optional | IBV_QP_STATE)) != 0) {
    return call.misuse("the mask does not suit this change of state");
  }
  Device& device = changing.origin->device();
  if (to_error) {
    changing.enter_error();
  } else if (!within_limits(wanted, device.spec)) {
    return call.misuse("an attribute is beyond the device's limit");
  } else if ((attr_mask & IBV_QP_AV) != 0 && !is_valid_path(device, wanted.ah_attr)) {
    return ENODATA;
  } else {
    changing.attributes = wanted;
  }
  qp->state = wanted.qp_state;
  return 0;
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int, ibv_qp_init_attr* init_attr) {
  const Call call("ibv_query_qp");
  if (!call.accepts(*static_cast<Qp*>(qp))) return EINVAL;
  *attr = behind(qp).attributes;
  if (behind(qp).origin->device().spec.card.hides_unserved_reads && attr->max_dest_rd_atomic == 0) {
    attr->qp_access_flags &= ~unsigned{IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC};
  }
  *init_attr = {qp->qp_context, qp->send_cq, qp->recv_cq, qp->srq, attr->cap, qp->qp_type};
  return 0;
}

int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
  const Call call("ibv_query_ece");
  if (!call.accepts(*static_cast<Qp*>(qp))) return EINVAL;
  if (behind(qp).origin->device().spec.card.ece_options == 0) return errno = EOPNOTSUPP;
  *ece = {.vendor_id = mlx5_ece_vendor, .options = behind(qp).ece_options};
  return 0;
}

int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
  const Call call("ibv_set_ece");
  if (!call.accepts(*static_cast<Qp*>(qp))) return EINVAL;
  Qp& changing = behind(qp);
  const std::uint32_t supported = changing.origin->device().spec.card.ece_options;
  if (supported == 0) return errno = EOPNOTSUPP;
  if (ece->vendor_id != mlx5_ece_vendor || ece->comp_mask != 0) return errno = EINVAL;
  if (changing.can_receive()) return call.misuse("options set after RTR have no effect");
  changing.ece_options = ece->options & supported;
  return 0;
}

int ibv_destroy_qp(ibv_qp* qp) {
  const Call call("ibv_destroy_qp");
  Qp& real = behind(qp);
  if (!real.groups.empty() && !real.origin->stale()) {
    return call.misuse("it is still attached to a multicast group", EBUSY);
  }
  if (const int code = call.destroy(*static_cast<Qp*>(qp))) return code;
  state().as_card([qp](auto& card) { card.forget(qp); });
  if (real.dependents > 0) return 0;
  if (real.alive) real.retire();
  remove_queue_pair(real);
  return 0;
}

}  // extern "C"
}  // namespace ibrelay::model
