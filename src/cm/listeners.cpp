#include "cm/listeners.hpp"

namespace ibrelay::cm {
namespace {

/// This is the kernel's own limit. The kernel drops further requests, and their clients resend
/// them.
constexpr int listen_backlog = 1024;

/// The top bit of a P_Key only distinguishes full members from limited ones, so it is ignored.
constexpr unsigned partition_bits = 0x7fff;

unsigned partition_of(const CmId& id) {
  const ibv_sa_path_rec* path = id->route.path_rec;
  return ntohs(path != nullptr ? path->pkey : id->route.addr.addr.ibaddr.pkey) & partition_bits;
}

/// Whether `request` came through the port and partition to which `bound` is bound.
bool came_through(const CmId& request, const CmId& bound) {
  // On RoCE, which has no partitions, a bound id shows a P_Key of zero.
  return request->verbs == bound->verbs && request->port_num == bound->port_num &&
         (partition_of(bound) == 0 || partition_of(bound) == partition_of(request));
}

}  // namespace

void Listeners::open(const ListenPoint& point) {
  try {
    if (!ids_.contains(point)) {
      CmId id(channel_, port_space_of(point.transport));
      // Without REUSEADDR, connections that an earlier listener accepted would keep its port in
      // use.
      int reuse = 1;
      rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuse, sizeof(reuse));
      bind_to(id, channel_, point.address);
      id.listen(listen_backlog);
      points_.emplace(id.get(), point);
      ids_.emplace(point, std::move(id));
    }
    events_.emplace_back(Listening{point, devices_.use_port_of(ids_.at(point))});
  } catch (const Error& error) {
    events_.emplace_back(NotListening{point, failure_of(error)});
  }
}

void Listeners::close(const ListenPoint& point) {
  if (const auto closed = ids_.extract(point)) points_.erase(closed.mapped().get());
}

std::optional<Listeners::Match> Listeners::match(const rdma_cm_id* listener,
                                                 const CmId& request) const {
  const auto found = points_.find(listener);
  if (found == points_.end()) return std::nullopt;
  return Match{found->second, is_misdirected(found->second, request)};
}

/// The kernel gives a listener any request that names its address, whichever port it arrived on. A
/// host could therefore reach a listener in another partition, by routing that address through its
/// own partition.
bool Listeners::is_misdirected(const ListenPoint& point, const CmId& request) const {
  const Address dialled = request.local_address();
  if (dialled.family() == AF_IB) {
    // A GID names its port, and one that is written without a P_Key is open to every partition.
    const unsigned wanted = point.address.partition_key() & partition_bits;
    return wanted != partition_bits && wanted != (dialled.partition_key() & partition_bits);
  }
  if (!point.address.is_wildcard()) return !came_through(request, ids_.at(point));
  try {
    const CmId holder(channel_, request->ps);
    holder.bind(dialled.with_port(0));
    return !came_through(request, holder);
  } catch (const Error&) {
    // Either no RDMA port has the address, or the check itself failed. Both count as misdirected.
    return true;
  }
}

void Listeners::lose_device(const std::string& device) {
  lose_if(
      [&](const ListenPoint&, const rdma_cm_id* id) { return port_of(id).device.str() == device; },
      {ENODEV, FailureText("its device is gone")});
}

void Listeners::lose_addresses(const os::AddressWatch::Changes& changes) {
  const FailureText why(changes.incomplete
                            ? "too many addresses changed at once to tell whether its own did"
                            : "its address was removed from its interface; give the address to an "
                              "RDMA port (ip address add)");
  lose_if(
      [&](const ListenPoint& point, const rdma_cm_id* id) {
        const bool wildcard = id->verbs == nullptr;
        return !wildcard && changes.include(point.address);
      },
      {EADDRNOTAVAIL, why});
}

void Listeners::lose_interface(const rdma_cm_id* id) {
  lose_if([&](const ListenPoint&, const rdma_cm_id* each) { return each == id; },
          {EADDRNOTAVAIL,
           FailureText("its interface moved to another port, as when a bond fails over")});
}

void Listeners::lose_if(const Test& is_lost, const Failure& failure) {
  std::erase_if(ids_, [&](const auto& listener) {
    if (!is_lost(listener.first, listener.second.get())) return false;
    events_.emplace_back(NotListening{listener.first, failure});
    points_.erase(listener.second.get());
    return true;
  });
}

}  // namespace ibrelay::cm
