#include "cm/listeners.hpp"

namespace ibrelay::cm {
namespace {

/// The kernel's own limit. It drops what overflows, and the client sends that again.
constexpr int listen_backlog = 1024;

/// The kernel gives a listener the requests of every partition.
bool is_in_partition(const Address& dialled, const Address& listener) {
  constexpr unsigned partition_bits = 0x7fff;  // The top bit tells full members from limited ones.
  const unsigned wanted = listener.partition_key() & partition_bits;
  return wanted == partition_bits || wanted == (dialled.partition_key() & partition_bits);
}

}  // namespace

void Listeners::open(const ListenPoint& point) {
  try {
    if (!ids_.contains(point)) {
      CmId id(channel_, port_space_of(point.transport));
      // Without this, connections that came through an earlier listener would keep its port.
      int reuse = 1;
      rdma_set_option(id.get(), RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &reuse, sizeof(reuse));
      bind_to(id, point.address);
      id.listen(listen_backlog);
      ids_.emplace(point, std::move(id));
    }
    events_.emplace_back(Listening{point, devices_.use_port_of(ids_.at(point))});
  } catch (const Error& error) {
    events_.emplace_back(NotListening{point, failure_of(error)});
  }
}

std::optional<ListenPoint> Listeners::point_of(const rdma_cm_id* listener,
                                               const Address& dialled) const {
  for (const auto& [point, id] : ids_) {
    if (id.get() == listener && is_in_partition(dialled, point.address)) return point;
  }
  return std::nullopt;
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
    return true;
  });
}

}  // namespace ibrelay::cm
