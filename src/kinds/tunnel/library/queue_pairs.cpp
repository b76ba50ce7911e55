#include "kinds/tunnel/library/queue_pairs.hpp"

#include <fmt/core.h>

namespace ibrelay::host {
namespace {

/// How often the connections' timers run: the first while any RcQp is not steady, and the second
/// otherwise.
constexpr std::chrono::milliseconds short_timer_interval{50};
constexpr std::chrono::milliseconds long_timer_interval{2000};

template <typename Target>
void dispatch(const std::map<std::uint32_t, Target*>& targets, const LinkPointer& link,
              const wire::Message& message) {
  std::visit(
      [&](const auto& each) {
        if constexpr (requires(Target target) { target.on(link, each); }) {
          if (const auto found = targets.find(each.id); found != targets.end()) {
            found->second->on(link, each);
          }
        }
      },
      message);
}

}  // namespace

QueuePairs::QueuePairs(Runtime& runtime, Links& links, const PortViews& views, Peers& peers,
                       const Calls& calls)
    : runtime_(runtime), links_(links), views_(views), peers_(peers), calls_(calls) {
  links.add(*this);
}

void QueuePairs::add(Device& device, ibv_qp* qp, const ibv_qp_cap& capacity, bool signals_all,
                     bool is_extended) {
  const Runtime::Guard guard = runtime_.lock();
  entries_.try_emplace(qp, Entry{{qp, device, capacity, signals_all, is_extended}});
  cqs_in_use_.insert({qp->send_cq, qp->recv_cq});
}

int QueuePairs::modify(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  Runtime::Guard guard = runtime_.lock();
  const auto found = entries_.find(qp);
  if (found == entries_.end()) return ibv_modify_qp(qp, attributes, mask);
  Entry& entry = found->second;
  const auto goes_to = [&](ibv_qp_state state) {
    return (mask & IBV_QP_STATE) != 0 && attributes->qp_state == state;
  };
  if (goes_to(IBV_QPS_RESET)) {
    if (entry.connection) entry.connection->close_lane(guard, /*wants_answers=*/false);
    const int code = ibv_modify_qp(qp, attributes, mask);
    if (code == 0) detach(entry);
    return code;
  }
  if (entry.connection) {
    run_timers_soon();
    return entry.connection->modify(*attributes, mask, guard);
  }
  if (goes_to(IBV_QPS_RTR) && (mask & IBV_QP_AV) != 0) {
    const ibv_ah_attr& path = attributes->ah_attr;
    // The port may have gained its relay since the QP entered INIT.
    const PortView*& view = entry.qp.view;
    if (view == nullptr) view = views_.find(qp->context, path.port_num);
    std::optional<Peer> peer = calls_.peer_in(*attributes);
    if (!calls_.came_from_cm(*attributes)) {
      if (const int code = peers_.check(qp->context, path, view, guard)) return code;
      if (const std::optional<wire::PortName> port = peers_.far_end_of(path, view, guard)) {
        peer = {.name = {*port, attributes->dest_qp_num & wire::number_mask}};
      }
    }
    if (peer) return connect(entry, *peer, *attributes, mask);
  }
  return modify_directly(entry, *attributes, mask, guard);
}

int QueuePairs::modify_directly(Entry& entry, ibv_qp_attr attributes, int mask,
                                Runtime::Guard& guard) {
  Qp& qp = entry.qp;
  const bool has_path = (mask & IBV_QP_AV) != 0;
  if (has_path && qp.view != nullptr) qp.view->make_real(attributes.ah_attr);
  const PortView* view =
      (mask & IBV_QP_PORT) != 0 ? views_.find(qp.handle->context, attributes.port_num) : qp.view;
  const std::uint16_t shown_partition = attributes.pkey_index;
  if (view != nullptr) attributes.pkey_index = view->real_partition_index(shown_partition);
  // ibv_modify_qp can take seconds to resolve a path, and the links must be served meanwhile.
  guard.lock.unlock();
  const int code = entry.datagrams ? entry.datagrams->modify(attributes, mask)
                                   : ibv_modify_qp(qp.handle, &attributes, mask);
  guard.lock.lock();
  if (has_path) peers_.note_direct_result(attributes.ah_attr, qp.view, code);
  if (code != 0) return code;

  qp.view = view;
  if ((mask & IBV_QP_PKEY_INDEX) != 0) qp.partition_index = shown_partition;
  if ((mask & IBV_QP_ACCESS_FLAGS) != 0) qp.access = attributes.qp_access_flags;
  if ((mask & IBV_QP_QKEY) != 0) entry.qkey = attributes.qkey;
  if (qp.handle->qp_type != IBV_QPT_UD) return 0;
  if (qp.view == nullptr) {
    if ((mask & IBV_QP_PORT) != 0)
      ports_with_plain_datagrams_.emplace(qp.handle->context, attributes.port_num);
    return 0;
  }
  if (!entry.datagrams) {
    entry.datagrams = std::make_unique<DatagramQp>(runtime_, links_, peers_, qp,
                                                   cq_for(qp.device, qp.handle->recv_cq));
    datagram_qps_[entry.datagrams->id] = entry.datagrams.get();
  }
  if (qp.handle->state == IBV_QPS_RTR || qp.handle->state == IBV_QPS_RTS) {
    entry.datagrams->bind(entry.qkey, guard);
  }
  return 0;
}

int QueuePairs::connect(Entry& entry, const Peer& peer, const ibv_qp_attr& attributes, int mask) {
  const Qp& qp = entry.qp;
  if (qp.handle->qp_type != IBV_QPT_RC)
    return runtime_.fail_unsupported("a connected QP other than RC");
  if ((mask & IBV_QP_ALT_PATH) != 0) return runtime_.fail_unsupported("an alternate path");
  if (qp.view == nullptr || qp.handle->state != IBV_QPS_INIT ||
      (mask & detail::required_to_receive) != detail::required_to_receive ||
      attributes.max_dest_rd_atomic > qp.device.limits.max_qp_rd_atom) {
    return EINVAL;
  }
  try {
    entry.connection = std::make_unique<RcQp>(
        runtime_, links_, peers_, companions_, qp, cq_for(qp.device, qp.handle->send_cq),
        cq_for(qp.device, qp.handle->recv_cq), peer, attributes, mask);
  } catch (const Error& error) {
    runtime_.warn(fmt::format("a QP could not be given its ring of descriptors: {}", error.what()));
    return error.code();
  }
  connections_[entry.connection->id] = entry.connection.get();
  run_timers_soon();
  return 0;
}

int QueuePairs::query(ibv_qp* qp, ibv_qp_attr* attributes, int mask, ibv_qp_init_attr* initial) {
  const Runtime::Guard guard = runtime_.lock();
  const auto found = entries_.find(qp);
  const Entry* entry = found != entries_.end() ? &found->second : nullptr;
  const bool is_far = entry != nullptr && entry->connection;
  const int code = ibv_query_qp(qp, attributes, is_far ? mask | IBV_QP_STATE : mask, initial);
  if (code != 0 || entry == nullptr) return code;
  if (is_far) {
    entry->connection->rewrite_qp_attributes(*attributes);
  } else if (entry->qp.view != nullptr) {
    entry->qp.view->make_virtual(attributes->ah_attr);
    attributes->pkey_index = entry->qp.partition_index;
  }
  return 0;
}

int QueuePairs::destroy(ibv_qp* qp) {
  Runtime::Guard guard = runtime_.lock();
  if (const auto found = entries_.find(qp); found != entries_.end() && found->second.connection) {
    found->second.connection->close_lane(guard, /*wants_answers=*/false);
  }
  auto node = entries_.extract(qp);
  if (!node) {
    guard.lock.unlock();
    return ibv_destroy_qp(qp);
  }
  // Sends that are still queued use these address handles, so they are destroyed after the QP.
  const auto addresses =
      node.mapped().datagrams ? node.mapped().datagrams->take_addresses() : DatagramQp::Addresses();
  detach(node.mapped());
  for (const ibv_cq* cq : {qp->send_cq, qp->recv_cq}) cqs_in_use_.erase(cqs_in_use_.find(cq));
  // ibv_destroy_qp blocks until the program has acknowledged the QP's events.
  guard.lock.unlock();
  const int code = ibv_destroy_qp(qp);
  if (code == 0) return 0;
  guard.lock.lock();
  entries_.insert(std::move(node));
  cqs_in_use_.insert({qp->send_cq, qp->recv_cq});
  return code;
}

void QueuePairs::detach(Entry& entry) {
  if (entry.connection) connections_.erase(entry.connection->id);
  if (entry.datagrams) datagram_qps_.erase(entry.datagrams->id);
  entry.connection.reset();
  entry.datagrams.reset();
  for (const ibv_cq* handle : {entry.qp.handle->send_cq, entry.qp.handle->recv_cq}) {
    if (const auto cq = cqs_.find(handle); cq != cqs_.end())
      cq->second.purge(entry.qp.handle->qp_num);
  }
}

Cq& QueuePairs::cq_for(Device& device, ibv_cq* handle) {
  return cqs_.try_emplace(handle, device, handle).first->second;
}

void QueuePairs::add(ibv_cq_ex* cq) {
  const Runtime::Guard guard = runtime_.lock();
  extended_cqs_.try_emplace(ibv_cq_ex_to_cq(cq), cq);
}

int QueuePairs::destroy(ibv_cq* cq) {
  Runtime::Guard guard = runtime_.lock();
  const bool is_known = cqs_.contains(cq) || extended_cqs_.contains(cq);
  if (is_known && cqs_in_use_.contains(cq)) return errno = EBUSY;
  cqs_.erase(cq);
  extended_cqs_.erase(cq);
  guard.lock.unlock();
  return ibv_destroy_cq(cq);
}

ibv_ah* QueuePairs::create_address(ibv_pd* pd, ibv_ah_attr* attributes) {
  Runtime::Guard guard = runtime_.lock();
  const PortView* view = views_.find(pd->context, attributes->port_num);
  if (const int code = peers_.check(pd->context, *attributes, view, guard)) {
    errno = code;
    return nullptr;
  }
  if (const std::optional<wire::PortName> port = peers_.far_end_of(*attributes, view, guard)) {
    if (ports_with_plain_datagrams_.contains({pd->context, attributes->port_num})) {
      peers_.warn(*port, *view,
                  "this port had no relay when its UD QP was made; start the program again");
      errno = ENETUNREACH;
      return nullptr;
    }
    return new FarAddress{{pd->context, pd, FarAddress::marker},
                          peers_.primary_name(*port, *view, guard)};
  }
  ibv_ah_attr real = *attributes;
  if (view != nullptr) view->make_real(real);
  // ibv_create_ah can take seconds to resolve a path, and the links must be served meanwhile.
  guard.lock.unlock();
  ibv_ah* const address = ibv_create_ah(pd, &real);
  const int code = address != nullptr ? 0 : errno;
  guard.lock.lock();
  peers_.note_direct_result(real, view, code);
  if (code != 0) errno = code;
  return address;
}

int QueuePairs::destroy(ibv_ah* address) {
  const InternalCall internal;
  const FarAddress* far = FarAddress::of(address);
  if (far == nullptr) return ibv_destroy_ah(address);
  delete far;
  return 0;
}

void QueuePairs::forget(const Device& device) {
  const Runtime::Guard guard = runtime_.lock();
  const auto is_on_it = [&](const auto& each) { return each.first->context == device.context; };
  for (auto& each : entries_) {
    if (is_on_it(each)) detach(each.second);
  }
  std::erase_if(entries_, is_on_it);
  std::erase_if(cqs_in_use_,
                [&](const ibv_cq* cq) { return cq != nullptr && cq->context == device.context; });
  std::erase_if(ports_with_plain_datagrams_,
                [&](const auto& each) { return each.first == device.context; });
  std::erase_if(cqs_, is_on_it);
  std::erase_if(extended_cqs_, is_on_it);
}

os::TimePoint QueuePairs::answer_challenges() {
  os::TimePoint earliest = os::never;
  std::erase_if(challenged_, [&](std::uint32_t id) {
    const auto found = connections_.find(id);
    const os::TimePoint due =
        found != connections_.end() ? found->second->answer_challenge() : os::never;
    earliest = std::min(earliest, due);
    return due == os::never;
  });
  return earliest;
}

os::TimePoint QueuePairs::run_timers() {
  const os::TimePoint next_answer = std::min(answer_challenges(), companions_.push_backlogs());
  if (runtime_.now() < next_timers_) return std::min(next_timers_, next_answer);
  bool all_steady = true;
  for (const auto& [id, connection] : connections_) {
    connection->run_timers();
    all_steady &= connection->is_steady();
  }
  next_timers_ = runtime_.now() + (all_steady ? long_timer_interval : short_timer_interval);
  return std::min(next_timers_, next_answer);
}

void QueuePairs::warn_of_absent_peers() {
  for (const auto& [id, connection] : connections_) connection->warn_if_peer_is_absent();
}

void QueuePairs::run_timers_soon() {
  if (next_timers_ <= runtime_.now() + short_timer_interval) return;
  next_timers_ = runtime_.now() + short_timer_interval;
  runtime_.wakeup.ring();
}

void QueuePairs::on_up(const LinkPointer& link) {
  for (const auto& [id, qp] : datagram_qps_) qp->on_up(link);
  next_timers_ = os::at_once;
}

void QueuePairs::on_message(const LinkPointer& link, const wire::Message& message) {
  if (const auto* challenge = std::get_if<wire::Challenge>(&message))
    challenged_.insert(challenge->id);
  if (const auto* closed = std::get_if<wire::CompanionClosed>(&message))
    companions_.on(*closed, link);
  dispatch(connections_, link, message);
  dispatch(datagram_qps_, link, message);
  run_timers_soon();
}

void QueuePairs::on_down(const LinkPointer& link) {
  companions_.on_down(link);
  for (const auto& [id, connection] : connections_) connection->on_down(link);
  for (const auto& [id, qp] : datagram_qps_) qp->on_down(link);
  next_timers_ = os::at_once;
}

}  // namespace ibrelay::host
