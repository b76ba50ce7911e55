// Joining and leaving multicast groups.

#include "fabric/cm.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

auto membership_of(Id& id, const Gid& group) {
  return std::ranges::find(id.memberships, group, &Membership::group);
}

}  // namespace

void attach_own_qp(Event& event) {
  auto& id = *static_cast<Id*>(event.id);
  const ibv_gid& group = event.param.ud.ah_attr.grh.dgid;
  const auto membership = membership_of(id, to_gid(group));
  if (id.qp == nullptr || membership == id.memberships.end() || membership->send_only) return;
  event.status = -ibv_attach_mcast(id.qp, &group, 0);
  if (event.status != 0) event.event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

extern "C" {

int rdma_join_multicast_ex(rdma_cm_id* id, rdma_cm_join_mc_attr_ex* mc_join_attr, void* context) {
  const Call call("rdma_join_multicast");
  auto& member = *static_cast<Id*>(id);
  if (const int code = member.refusal(call)) return cm_result(code);
  const Gid group = Endpoint::from(mc_join_attr->addr).gid;
  const bool placed = member.phase == Phase::bound || member.phase == Phase::address_resolved;
  if (!placed || member.port == nullptr || !member.datagrams() || !is_multicast(group)) {
    return cm_result(EINVAL);
  }
  const bool send_only = mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
  member.memberships.push_back({group, send_only});
  state().after(state().delay(state().timing.cm), [&member, group, context] {
    if (member.phase >= Phase::closed) return;
    if (membership_of(member, group) == member.memberships.end()) return;
    member.report(RDMA_CM_EVENT_MULTICAST_JOIN).param.ud = {.private_data = context,
                                                            .ah_attr = member.path_to(group),
                                                            .qp_num = multicast_qp_number,
                                                            .qkey = RDMA_UDP_QKEY};
  });
  return 0;
}

int rdma_join_multicast(rdma_cm_id* id, sockaddr* addr, void* context) {
  rdma_cm_join_mc_attr_ex attributes{.join_flags = RDMA_MC_JOIN_FLAG_FULLMEMBER, .addr = addr};
  return rdma_join_multicast_ex(id, &attributes, context);
}

int rdma_leave_multicast(rdma_cm_id* id, sockaddr* addr) {
  const Call call("rdma_leave_multicast");
  auto& member = *static_cast<Id*>(id);
  if (!call.accepts(member)) return cm_result(EINVAL);
  const auto membership = membership_of(member, Endpoint::from(addr).gid);
  if (membership == member.memberships.end()) return cm_result(EADDRNOTAVAIL);
  const ibv_gid group = to_ibv_gid(membership->group);
  if (id->qp != nullptr) ibv_detach_mcast(id->qp, &group, 0);
  member.memberships.erase(membership);
  return 0;
}

}  // extern "C"
}  // namespace ibrelay::model
