#include "worker/circuit/circuit.hpp"

namespace ibrelay::worker {

std::size_t Circuit::order(Step step) const {
  std::size_t tasks = 0;
  for_each_task([&](Task& task, Worker& worker) {
    worker.send(Order{&task, step});
    ++tasks;
  });
  return tasks;
}

void Circuit::order(Side from, LeaseCommand::Kind kind) const {
  const bool has_memory = kind == LeaseCommand::Kind::grant;
  ends_[from].handle->worker().send(LeaseCommand{
      tasks_[from].get(), kind, has_memory ? leased_[from].memory : RegisteredMemory()});
}

void Circuit::set_rate_classes(
    const std::function<std::shared_ptr<RateClass>(const Worker&)>& on) const {
  for_each_task([&](Task& task, Worker& worker) { worker.send(SetRateClass{&task, on(worker)}); });
}

std::uint64_t Circuit::throttled(Counter ThrottleCounters::*counter) const {
  std::uint64_t sum = 0;
  for_each_task([&](Task& task, Worker& /*worker*/) { sum += (task.throttling().*counter).get(); });
  return sum;
}

void Circuit::fail_qps() const {
  for_each_task([](Task& task, Worker& /*worker*/) { task.stop_posting(); });
  // The server's QP fails first, because a late write to the server is what could do harm.
  for (const QueuePair* qp : all_qps()) {
    if (*qp) qp->fail();
  }
}

void Circuit::dismantle() {
  tasks_ = {};
  qps_ = {};
  parent_domains_.clear();
  cq_reservations_.clear();
}

void Circuit::free_memory() {
  for (const Side from : both_sides) free_lease(from);
  regions_.clear();
  pages_ = {};
}

void Circuit::map_lease(Side from, std::size_t size) {
  const auto ordering = static_cast<unsigned>(lease_ordering());
  Leased made{.pages = os::Pages(size)};
  const std::span<std::byte> bytes = made.pages.bytes();
  os::prefer_node(bytes, ends_[from].device->numa_node);
  made.regions.client = MemoryRegion(*domains_.client, bytes, IBV_ACCESS_LOCAL_WRITE | ordering);
  if (domains_.server) {
    made.regions.server = MemoryRegion(*domains_.server, bytes, server_access() | ordering);
  }
  const MemoryRegion& for_server = domains_.server ? made.regions.server : made.regions.client;
  made.memory = {bytes, {made.regions.client->lkey, for_server->lkey}, for_server->rkey};
  leased_[from] = std::move(made);
}

void Circuit::free_lease(Side from) {
  leased_[from].regions = {};
  leased_[from] = {};
}

void Circuit::release_device(const std::string& device) {
  const auto is_on_it = [&](Side side) {
    return ends_[side].device && ends_[side].device->name == device;
  };
  for (const Side side : both_sides) {
    if (is_on_it(side)) qps_[side] = {};
  }
  cq_reservations_.remove_if(
      [&](const CqReservation& credit) { return credit.cq()->device->name == device; });
  for (const Side side : both_sides) {
    if (!is_on_it(side)) continue;
    domains_[side] = {};
    ends_[side].device = nullptr;
  }
}

const ProtectionDomain& Circuit::domain(Side side) const {
  return domains_[side] ? *domains_[side] : *domains_.client;
}

std::span<std::byte> Circuit::map(std::size_t size) {
  pages_ = os::Pages(size);
  return pages_.bytes();
}

void Circuit::make_domains(bool may_share) {
  domains_.client = std::make_shared<ProtectionDomain>(ends_.client.device->context.get());
  if (!may_share || ends_.client.device != ends_.server.device) {
    domains_.server = std::make_shared<ProtectionDomain>(ends_.server.device->context.get());
  }
}

const MemoryRegion& Circuit::register_on(Side side, std::span<std::byte> bytes, unsigned access,
                                         Ordering ordering) {
  return regions_.emplace_back(domain(side), bytes, access | static_cast<unsigned>(ordering));
}

void Circuit::register_locally(Side side, std::span<std::byte> bytes, Ordering ordering) {
  lkeys_[side] = domains_[side] ? register_on(side, bytes, IBV_ACCESS_LOCAL_WRITE, ordering)->lkey
                                : lkeys_.client;
}

const Cq* Circuit::reserve(Side worker_side, Side device_side, std::uint32_t entries) {
  CqAllocator& cq_allocator = ends_[worker_side].handle->cq_allocator();
  const End& end = ends_[device_side];
  return cq_reservations_.emplace_back(cq_allocator.reserve(end.device, end.path, entries)).cq();
}

QueuePair Circuit::create_qp(Side side, ibv_qp_type type, const Cq& sends, const Cq& receives,
                             Depths depths) {
  ibv_pd* pd = domain(side).get();
  // libmlx5 copies work requests to its shared doorbell registers under a lock, which the direct
  // path cannot take, so a direct QP must have its sending worker's own register.
  const bool is_direct = ends_[side].path != DataPath::verbs;
  if (is_direct && !sends.thread_domain && ends_[side].device->is_connectx()) {
    throw Error(
        "ibv_alloc_td", ENOMEM,
        "the direct path needs a doorbell register for each worker; set data_path to verbs");
  }
  // On the verbs path, a QP may join a thread domain only if one worker uses both of its queues.
  const bool has_one_worker = sends.thread_domain == receives.thread_domain && type == IBV_QPT_RC;
  if (sends.thread_domain && (is_direct || has_one_worker)) {
    pd = parent_domains_.emplace_back(sends.thread_domain->parent_of(domain(side), has_one_worker))
             .get();
  }
  QueuePair qp = ends_[side].device->create_qp(ends_[side].path,
                                               {.qp_context = &connection_,
                                                .send_cq = sends.handle.get(),
                                                .recv_cq = receives.handle.get(),
                                                .qp_type = type,
                                                .pd = pd},
                                               depths);
  qp.modify(ends_[side].init.attributes, ends_[side].init.mask);
  return qp;
}

Leg Circuit::make_qp(Side side, ibv_qp_type type, const Cq& sends, const Cq& receives,
                     Depths depths) {
  qps_[side] = create_qp(side, type, sends, receives, depths);
  return leg_of(side, qps_[side]);
}

}  // namespace ibrelay::worker
