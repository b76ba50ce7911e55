#include "kinds/tunnel/library/rc_qp.hpp"

#include <fmt/core.h>

namespace ibrelay::host {
namespace {

using namespace std::chrono_literals;

/// How long an offer stays with one of several relays before the next is tried, since the peer may
/// be unable to reach that one.
constexpr auto offer_interval = 2s;
/// A relay that has given a reason for a refusal is asked again after this long.
constexpr auto refusal_interval = 500ms;
/// A relay that is draining gets an offer only after this long, unless no other knows the peer.
constexpr auto draining_relay_delay = 10s;
/// A peer is reported as absent only after this long, since after a relay's restart the peer may
/// need 2 s to link again.
constexpr auto absence_timeout = 3s;
/// Requests wait at least the first of these for the peer's offer, and at most the second for
/// anything.
constexpr auto pairing_timeout = 20s;
constexpr auto max_retry_timeout = 60s;

constexpr int changeable = IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

bool has_failed(ibv_qp* qp) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  const ibv_qp_state shown = qp->state;
  ibv_query_qp(qp, &attributes, IBV_QP_STATE, &unused);
  qp->state = shown;
  return attributes.qp_state == IBV_QPS_ERR;
}

}  // namespace

RcQp::RcQp(Runtime& runtime, Links& links, Peers& peers, Companions& companions, const Qp& qp,
           Cq& send_cq, Cq& receive_cq, const Peer& peer, const ibv_qp_attr& attributes, int mask)
    : id(runtime.new_id()),
      runtime_(runtime),
      links_(links),
      peers_(peers),
      companions_(companions),
      qp_(qp),
      send_cq_(send_cq),
      peer_(peer),
      visible_{.qp_access_flags = qp.access, .pkey_index = qp.partition_index},
      queue_(qp, send_cq, receive_cq),
      // Start at a relay that depends on the QP, the host and the process, to spread the load.
      next_relay_(id + qp.view->gid.raw[15] + static_cast<std::size_t>(getpid())),
      first_offered_(runtime.now()) {
  if (qp.is_extended) extended_.emplace(qp.handle);
  record_attributes(attributes, mask);
  offer();
}

RcQp::~RcQp() {
  warn_if_peer_is_absent();
  close_at_relays();
}

void RcQp::record_attributes(const ibv_qp_attr& attributes, int mask) {
  const auto take = [&](int flag, auto member) {
    if ((mask & flag) != 0) visible_.*member = attributes.*member;
  };
  take(IBV_QP_STATE, &ibv_qp_attr::qp_state);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  qp_.handle->state = visible_.qp_state;
}

void RcQp::rewrite_qp_attributes(ibv_qp_attr& attributes) const {
  const ibv_qp_attr real = std::exchange(attributes, visible_);
  if (real.qp_state == IBV_QPS_ERR) attributes.qp_state = IBV_QPS_ERR;
  attributes.cur_qp_state = qp_.handle->state = attributes.qp_state;
  attributes.cap = real.cap;
  attributes.port_num = real.port_num;
}

int RcQp::modify(const ibv_qp_attr& attributes, int mask, Runtime::Guard& guard) {
  const ibv_qp_state wanted = (mask & IBV_QP_STATE) != 0 ? attributes.qp_state : visible_.qp_state;
  if (wanted == IBV_QPS_ERR) {
    enter_error(guard);
    return 0;
  }
  if (wanted == IBV_QPS_SQD) return runtime_.fail_unsupported("the state SQD");
  if ((mask & IBV_QP_ALT_PATH) != 0) return runtime_.fail_unsupported("an alternate path");

  const bool begins_sending = visible_.qp_state == IBV_QPS_RTR;
  const int required = begins_sending ? detail::required_to_send : 0;
  const int optional = changeable | IBV_QP_STATE | IBV_QP_CUR_STATE | IBV_QP_PATH_MIG_STATE;
  if (wanted != IBV_QPS_RTS || state_ == State::failed ||
      (mask & ~optional) != (required & ~optional) ||
      (begins_sending &&
       (attributes.timeout > 31 || attributes.retry_cnt > 7 || attributes.rnr_retry > 7))) {
    return EINVAL;
  }
  if (ibv_qp_attr change = attributes; state_ != State::offered && (mask & changeable) != 0) {
    change.qp_access_flags = real_access(change.qp_access_flags);
    if (const int code = ibv_modify_qp(qp_.handle, &change, mask & changeable)) return code;
  }
  record_attributes(attributes, mask);
  if (begins_sending) {
    queue_.allow_posts();
    begin_sending();
  }
  return 0;
}

void RcQp::close_lane(Runtime::Guard& guard, bool wants_answers) {
  if (!companion_ || state_ < State::sending || queue_.progress().posted == 0) return;
  Companion* const companion = companion_.get();
  const auto locked = [this](auto action) {
    const std::scoped_lock lock(send_cq_.lock);
    // The relay's acknowledgements may be waiting for the receives that this frees.
    send_cq_.absorb();
    return action();
  };
  locked([&] {
    queue_.stop_pushing();
    companion->begin_drain();
  });
  runtime_.wait_until(guard, [&] { return locked([&] { return companion->is_drained(); }); });
  const SendQueue::Progress progress = queue_.progress();
  if (state_ != State::sending || progress.posted == progress.retired) return;
  offer_links_.front()->send(wire::CloseQp{id, wants_answers});
  runtime_.wait_until(guard, [&] {
    return state_ != State::sending || locked([&] { return companion->is_closed(); });
  });
}

/// Moves the QP to ERR. If requests are outstanding, it first waits for the relay to report how
/// many completed, since those must not be flushed.
void RcQp::enter_error(Runtime::Guard& guard) {
  close_lane(guard, /*wants_answers=*/true);
  fail(IBV_WC_WR_FLUSH_ERR);
  qp_.handle->state = visible_.qp_state = IBV_QPS_ERR;
}

std::vector<LinkPointer> RcQp::candidates() const {
  std::vector<LinkPointer> links = links_.usable(qp_.view);
  const auto lacks_peer = [this](const LinkPointer& link) {
    return relays_without_peer_.contains(link->address());
  };
  if (runtime_.now() >= first_offered_ + draining_relay_delay) return links;
  if (!std::ranges::all_of(links, lacks_peer)) std::erase_if(links, lacks_peer);
  return Links::preferred(std::move(links));
}

void RcQp::offer() {
  if (state_ != State::offered || runtime_.now() < next_offer_) return;
  if (peer_.call != 0) {
    // The call may be with an engine that is retiring.
    for (const LinkPointer& link : links_.open()) {
      if (link->address() == peer_.relay && link->view() == qp_.view) offer_to(link);
    }
    return;
  }
  const std::vector<LinkPointer> links = candidates();
  if (links.empty()) absent_since_ = std::min(absent_since_, runtime_.now());
  if (!chooses_relay(links)) {
    for (const LinkPointer& link : links) offer_to(link);
  } else if (offer_links_.empty()) {
    offer_to(links[next_relay_++ % links.size()]);
    next_offer_ = runtime_.now() + offer_interval;
  } else if (links != offer_links_) {
    offer_links_.front()->send(wire::CancelOffer{id});
    next_offer_ = runtime_.now() + offer_interval;
  }
}

void RcQp::offer_to(const LinkPointer& link) {
  if (std::ranges::count(offer_links_, link) != 0) return;
  offer_links_.push_back(link);
  // An absence for want of a relay ends here, and one that the relays have reported does not.
  if (relays_without_peer_.erase(link->address()) == 0) absent_since_ = os::never;
  const wire::ServiceClass wanted = service_class();
  link->send(wire::Offer{.id = id,
                         .qp_number = qp_.handle->qp_num,
                         .peer = peer_.name,
                         .call = peer_.call,
                         .receive_psn = visible_.rq_psn & wire::number_mask,
                         .flow_label = wanted.flow_label,
                         .depth = queue_.depth(),
                         .reads = visible_.max_dest_rd_atomic,
                         .traffic_class = wanted.traffic_class,
                         .service_level = wanted.service_level});
}

wire::ServiceClass RcQp::service_class() const {
  constexpr std::uint8_t service_level_mask = 15;
  const ibv_ah_attr& path = visible_.ah_attr;
  const std::uint32_t label = path.is_global != 0 ? path.grh.flow_label & wire::flow_label_mask : 0;
  return {path.grh.traffic_class, static_cast<std::uint8_t>(path.sl & service_level_mask),
          label != 0 ? label : flow_label_};
}

void RcQp::on(const LinkPointer& link, const wire::PeerUnknown& /*unknown*/) {
  if (state_ != State::offered) return;
  relays_without_peer_.insert(link->address());
  if (std::ranges::all_of(links_.usable(qp_.view), [this](const LinkPointer& each) {
        return relays_without_peer_.contains(each->address());
      })) {
    absent_since_ = std::min(absent_since_, runtime_.now());
    return;
  }
  next_offer_ = os::at_once;
  offer();
}

void RcQp::on(const LinkPointer& link, const wire::OfferRejected& declined) {
  if (state_ != State::offered || std::erase(offer_links_, link) == 0) return;
  const std::string reason = declined.reason.str();
  if (!reason.empty()) last_error_ = fmt::format("relay {}: {}", link->address().host(), reason);
  // A relay that gave a reason will probably refuse again, so wait before the next offer, unless
  // there is another relay left to try.
  const std::vector<LinkPointer> links = candidates();
  const bool has_others = chooses_relay(links) && next_relay_ % links.size() != 0;
  next_offer_ = reason.empty() || has_others ? os::at_once : runtime_.now() + refusal_interval;
  offer();
}

void RcQp::on(const LinkPointer& link, const wire::Challenge& challenge) {
  if (state_ != State::offered || std::erase(offer_links_, link) == 0) return;
  close_at_relays();
  offer_links_ = {link};
  state_ = State::proving;
  challenged_at_ = runtime_.now();
  last_error_.clear();
  absent_since_ = os::never;
  try {
    connect(challenge);
  } catch (const Error& error) {
    fail_to_connect(error);
  }
}

wire::Path RcQp::path_to_relay() const {
  return offer_links_.front()->path().in_class(service_class());
}

void RcQp::connect(const wire::Challenge& challenge) {
  const ExtendedQp::Transition transition(extended_);
  const QpTransition receiving =
      wire::to_receive(path_to_relay(), challenge.qp_number, challenge.psn,
                       visible_.max_dest_rd_atomic, visible_.min_rnr_timer);
  proof_.emplace(qp_);
  wire::apply(qp_.handle, {wire::with_access(receiving, real_access(visible_.qp_access_flags)),
                           wire::to_send(challenge.psn, 1)});
  offer_links_.front()->send(proof_->target(id));
  qp_.handle->state = visible_.qp_state;
}

void RcQp::fail_to_connect(const Error& error) {
  warn(fmt::format("a QP could not be connected to its relay: {}", error.what()));
  fail(IBV_WC_GENERAL_ERR);
}

os::TimePoint RcQp::answer_challenge() {
  if (!proof_ || state_ == State::failed) return os::never;
  const std::optional<std::uint64_t> secret = proof_->secret();
  if (!secret) {
    // The write has no completion, so its buffer is polled, with backoff. It usually takes
    // microseconds.
    return runtime_.now() +
           std::clamp<os::Duration>((runtime_.now() - challenged_at_) / 2, 20us, 50ms);
  }
  proof_.reset();
  if (ibv_qp_attr own = visible_; (own.qp_access_flags & IBV_ACCESS_REMOTE_WRITE) == 0) {
    if (const int code = ibv_modify_qp(qp_.handle, &own, IBV_QP_ACCESS_FLAGS)) {
      fail_to_connect(Error("ibv_modify_qp", code));
    }
  }
  if (state_ == State::proving) {
    state_ = State::proved;
    offer_links_.front()->send(wire::ChallengeResponse{.secret = *secret, .id = id});
  }
  return os::never;
}

void RcQp::on(const LinkPointer& link, const wire::Established& established) {
  if (state_ != State::proved || link != offer_links_.front()) return;
  state_ = State::established;
  deadline_ = os::never;
  next_offer_ = os::at_once;
  placement_ = established.placement;
  begin_sending();
}

Companions::Key RcQp::companion_key() const {
  const wire::ServiceClass wanted = service_class();
  return {offer_links_.front().get(),
          &send_cq_,
          placement_,
          {wanted.traffic_class, wanted.service_level,
           wanted.flow_label != flow_label_ ? wanted.flow_label : 0},
          visible_.timeout,
          visible_.retry_cnt};
}

void RcQp::begin_sending() {
  if (state_ != State::established || visible_.qp_state != IBV_QPS_RTS || companion_ ||
      runtime_.now() < next_offer_) {
    return;
  }
  const LinkPointer link = offer_links_.front();
  try {
    companion_ = companions_.share(companion_key(), link, send_cq_, path_to_relay(), id);
  } catch (const Error& error) {
    return fail_to_connect(error);
  }
  link->tolerate_outage(std::min<os::Duration>(retries().duration(), max_retry_timeout));
  link->send(wire::ReadyToSend{.id = id,
                               .psn = visible_.sq_psn & wire::number_mask,
                               .timeout = visible_.timeout,
                               .retries = visible_.retry_cnt,
                               .rnr_retries = visible_.rnr_retry,
                               .companion = companion_->id,
                               .lane = queue_.join(*companion_, id),
                               .ring = queue_.ring()});
}

void RcQp::on(const LinkPointer& link, const wire::LaneOpened& opened) {
  if (state_ != State::established || !companion_ || link != offer_links_.front()) return;
  try {
    companion_->connect(opened, wire::companion_retries(retries(), link->path().ack_timeout));
  } catch (const Error& error) {
    return fail_to_connect(error);
  }
  state_ = State::sending;
  deadline_ = os::never;
  last_error_.clear();
  queue_.open();
}

void RcQp::on(const LinkPointer& link, const wire::LaneRefused& refused) {
  if (state_ != State::established || !companion_ || link != offer_links_.front()) return;
  companions_.withdraw(companion_key(), *companion_);
  queue_.leave();
  companion_.reset();
  const std::string reason = refused.reason.str();
  if (!reason.empty()) {
    last_error_ = fmt::format("relay {}: {}", link->address().host(), reason);
    next_offer_ = runtime_.now() + refusal_interval;
  }
  begin_sending();
}

void RcQp::on(const LinkPointer& link, const wire::QpClosed& ended) {
  if (!is_paired() || link != offer_links_.front()) return;
  disconnect();
  completed_ = ended.completed;
  if (ended.status == IBV_WC_SUCCESS) {
    // Acknowledgements are lost only with their companion.
    return queue_.owes_completion_before(ended.completed) ? fail(IBV_WC_RETRY_EXC_ERR)
                                                          : run_timers();
  }
  if (ended.status == IBV_WC_LOC_LEN_ERR) {
    runtime_.warn(
        fmt::format("a request had a length that cannot be carried; a message may have "
                    "{} bytes, by the relay's max_message_size",
                    link->info().max_message_size));
  }
  fail(static_cast<ibv_wc_status>(std::min<std::uint32_t>(ended.status, IBV_WC_GENERAL_ERR)));
}

void RcQp::on_down(const LinkPointer& link) {
  if (std::erase(offer_links_, link) == 0) return;
  next_offer_ = os::at_once;
  if (!is_paired()) return;
  disconnect();
  last_error_ = fmt::format("relay {}: {}", link->address().host(), link->failure());
}

void RcQp::disconnect() {
  state_ = State::disconnected;
  queue_.leave();
}

bool RcQp::has_lost_companion() const {
  const std::scoped_lock lock(send_cq_.lock);
  return state_ == State::sending && companion_->is_closed();
}

void RcQp::run_timers() {
  if (state_ == State::failed) return;
  const SendQueue::Progress progress = queue_.progress();
  if (progress.has_failed) {
    if (!completed_)
      warn(
          "a QP has failed, since its relay has stopped acknowledging; check the relay and its "
          "port");
    return fail(IBV_WC_RETRY_EXC_ERR);
  }
  if (has_lost_companion()) {
    disconnect();
    close_at_relays();
    last_error_ = "its relay, which has stopped acknowledging; check the relay and its port";
  }
  begin_sending();
  offer();
  if (runtime_.now() - absence_timeout >= absent_since_) warn_if_peer_is_absent();
  // As on a direct connection, a QP learns that its peer has gone only by sending.
  if (state_ == State::sending || progress.posted == progress.retired ||
      progress.posted == completed_) {
    return;
  }
  if (has_failed(qp_.handle)) return fail(IBV_WC_WR_FLUSH_ERR);
  deadline_ = std::min(deadline_, runtime_.now() + retry_timeout());
  if (runtime_.now() < deadline_) return;
  if (!completed_) warn(explain_timeout());
  fail(IBV_WC_RETRY_EXC_ERR);
}

/// How long requests wait while there is no relay: as long as the program's own retries would take.
os::Duration RcQp::retry_timeout() const {
  return std::clamp<os::Duration>(
      retries().duration(), state_ < State::sending ? pairing_timeout : 0s, max_retry_timeout);
}

std::string RcQp::explain_timeout() const {
  if (!last_error_.empty()) return "a QP has failed because of " + last_error_;
  return fmt::format(
      "QP {} there was never connected to this one through a relay; check that its program runs "
      "under ibrelay exec with the same key, and has not ended.{}",
      peer_.name.number, links_.explain_failures(qp_.view));
}

void RcQp::warn_if_peer_is_absent() {
  if (state_ == State::offered && absent_since_ != os::never && !has_warned_) {
    warn(peers_.explain_absence(*qp_.view));
  }
}

void RcQp::warn(const std::string& why) {
  if (!std::exchange(has_warned_, true)) peers_.warn(peer_.name.port, *qp_.view, why);
}

void RcQp::fail(ibv_wc_status status) {
  warn_if_peer_is_absent();
  queue_.fail(completed_.value_or(queue_.progress().retired), status);
  state_ = State::failed;
  close_at_relays();
}

void RcQp::close_at_relays() {
  for (const LinkPointer& link : std::exchange(offer_links_, {})) link->send(wire::CloseQp{id});
}

}  // namespace ibrelay::host
