#include "fabric/fabric.hpp"

#include <cstdio>
#include <stdexcept>
#include <utility>

#include "fabric/cm.hpp"
#include "fabric/state.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

State* the_state = nullptr;
thread_local Host* host_of_thread = nullptr;
thread_local const void* assumed_thread = nullptr;

void raise_on_every_context(const Device& device, const ibv_async_event& event) {
  for (const auto& object : state().objects) {
    Context* context = object->origin;
    if (context != object.get() || !context->alive || !context->owned_by_program) continue;
    if (&context->device() == &device && !context->stale()) context->raise(event);
  }
}

void announce_change(const Port& port, ibv_event_type type) {
  raise_on_every_context(*port.device, {.element = {.port_num = port.number}, .event_type = type});
  wake_all_senders();
}

}  // namespace

State& state() {
  if (the_state == nullptr) throw std::logic_error("a verbs call was made with no model::Fabric");
  return *the_state;
}

Host& current_host() { return host_of_thread != nullptr ? *host_of_thread : state().hosts.at(0); }

const void* current_thread() {
  return assumed_thread != nullptr ? assumed_thread : &assumed_thread;
}

Fabric::Fabric(std::uint64_t seed) : state_(std::make_unique<State>(seed)) {
  if (the_state != nullptr) throw std::logic_error("a process has one model::Fabric at a time");
  the_state = state_.get();
  Random& dice = state_->random;
  state_->quirks = {dice.percent(50), dice.percent(50), dice.percent(50),
                    dice.percent(50), dice.percent(70), dice.percent(50)};
  state_->last_number = dice.between(16, 1 << 20);
}

Fabric::~Fabric() {
  the_state = nullptr;
  for (const std::string& text : state_->violations) {
    std::fprintf(stderr, "violation of the verbs contract: %s\n", text.c_str());
  }
  if (!state_->violations.empty() && std::uncaught_exceptions() == 0) std::abort();
}

Quirks& Fabric::quirks() { return state_->quirks; }
void Fabric::allow_early_reuse(const void* qp_context) { state_->reuses_early = qp_context; }
Timing& Fabric::timing() { return state_->timing; }
Random& Fabric::random() { return state_->random; }
void Fabric::enable_trace() { state_->tracing = true; }

Host& Fabric::add_host() {
  const Lock lock;
  return state_->hosts.emplace_back();
}

Device& Fabric::add_device(Host& host, const DeviceSpec& spec, std::string_view address) {
  const Lock lock;
  Device& device = state_->devices.emplace_back();
  device.node_type = spec.iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
  device.transport_type = spec.iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
  spec.name.copy(device.name, sizeof(device.name) - 1);
  device.host = &host;
  device.spec = spec;
  device.index = ++state_->last_device_index;
  for (unsigned number = 1; number <= spec.ports; ++number) {
    const Gid own{0xfe,
                  0x80,
                  0,
                  0,
                  0,
                  0,
                  0,
                  0,
                  0,
                  2,
                  0,
                  0,
                  static_cast<std::uint8_t>(device.index >> 8),
                  static_cast<std::uint8_t>(device.index),
                  0,
                  static_cast<std::uint8_t>(number)};
    device.ports.push_back({&device, static_cast<std::uint8_t>(number), {own}});
    state_->ports[own] = &device.ports.back();
  }
  host.devices.push_back(&device);
  if (!address.empty()) {
    device.port().gids.emplace_back(parse_gid(address));
    state_->ports[parse_gid(address)] = &device.port();
  }
  return device;
}

void Fabric::add_address(Port& port, std::string_view address) {
  const Lock lock;
  port.gids.emplace_back(parse_gid(address));
  state_->ports[parse_gid(address)] = &port;
  announce_change(port, IBV_EVENT_GID_CHANGE);
}

void Fabric::put_in_partition(std::string_view address, std::uint16_t key) {
  const Lock lock;
  state_->partitions_of_addresses[parse_gid(address)] = key;
}

void Fabric::remove_address(Port& port, std::string_view address) {
  const Lock lock;
  const Gid gid = parse_gid(address);
  std::ranges::replace(port.gids, std::optional(gid), std::optional<Gid>());
  state_->ports.erase(gid);
  announce_change(port, IBV_EVENT_GID_CHANGE);
  if (const auto& notify = port.device->host->on_address_removed) {
    notify(gid);
    ++state_->signals_raised;
  }
}

void Fabric::move_address(Port& from, Port& to, std::string_view address) {
  const Lock lock;
  remove_address(from, address);
  add_address(to, address);
}

void Fabric::fail_over(Port& port) {
  const Lock lock;
  for (const auto& [number, id] : state_->bindings) {
    if (id->port == &port) id->report(RDMA_CM_EVENT_ADDR_CHANGE);
  }
}

void Fabric::set_cut(Port& port, bool cut) {
  const Lock lock;
  port.cut = cut;
  wake_all_senders();
}

void Fabric::set_active(Port& port, bool active) {
  const Lock lock;
  port.active = active;
  announce_change(port, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
}

void Fabric::remove_device(Device& device) {
  const Lock lock;
  if (!device.present) return;
  state_->trace("remove " + device.spec.name);
  if (state_->quirks.removal_is_fatal) {
    raise_on_every_context(device, {.event_type = IBV_EVENT_DEVICE_FATAL});
    for (const auto& [number, qp] : state_->queue_pairs) {
      if (&qp->origin->device() == &device) qp->halt();
    }
  }
  device.present = false;
  remove_ids_on(device);
  wake_all_senders();
}

void Fabric::restore_device(Device& device) {
  const Lock lock;
  if (device.present) return;
  state_->trace("restore " + device.spec.name);
  device.present = true;
  device.index = ++state_->last_device_index;
}

void Fabric::break_queue_pair(const ibv_qp* qp) {
  const Lock lock;
  Qp* broken = state_->queue_pair(qp->qp_num);
  if (broken != qp || broken->current_state() == IBV_QPS_ERR) return;
  broken->raise(IBV_EVENT_QP_FATAL);
  broken->enter_error();
}

void Fabric::set_service_level(rdma_cm_id* id, std::uint8_t level) {
  const Lock lock;
  static_cast<Id*>(id)->service_level = level;
}

Time Fabric::now() const {
  const Lock lock;
  return state_->now;
}

Time Fabric::next_due() const {
  const Lock lock;
  return state_->agenda.next_due();
}

void Fabric::after(Duration delay, Action action) {
  const Lock lock;
  state_->after(delay, std::move(action));
}

bool Fabric::step(Time limit) {
  const Lock lock;
  return state_->step(limit);
}

void Fabric::advance_to(Time time) {
  while (step(time)) continue;
  const Lock lock;
  state_->now = std::max(state_->now, time);
}

void Fabric::on_completion(ibv_cq* queue, Action action) {
  const Lock lock;
  static_cast<Cq*>(queue)->watcher = std::move(action);
}

void Fabric::on_event(rdma_event_channel* channel, Action action) {
  const Lock lock;
  static_cast<EventChannel*>(channel)->watcher = std::move(action);
}

void Fabric::on_call(std::function<void(std::string_view call)> action) {
  state_->on_call = std::move(action);
}

void Fabric::on_block(std::function<void(Duration)> action) {
  state_->on_block = std::move(action);
}

std::uint64_t Fabric::signals_raised() const { return state_->signals_raised; }

std::vector<ibv_qp*> Fabric::queue_pairs(const Host& host) const {
  const Lock lock;
  std::vector<ibv_qp*> found;
  for (const auto& [number, qp] : state_->queue_pairs) {
    if (qp->host == &host) found.push_back(qp);
  }
  return found;
}

ibv_qp* Fabric::queue_pair(std::uint32_t number) const {
  const Lock lock;
  return state_->queue_pair(number);
}

ibv_qp* Fabric::remote_queue_pair(const rdma_cm_id* id) const {
  const Lock lock;
  return static_cast<const Id*>(id)->theirs.qp;
}

std::vector<std::string> Fabric::leaks(const Host& host) const {
  const Lock lock;
  std::map<std::string, int> counts;
  for (const auto& object : state_->objects) {
    if (object->host == &host && object->alive && object->owned_by_program) ++counts[object->kind];
  }
  std::vector<std::string> lines;
  lines.reserve(counts.size());
  for (const auto& [kind, count] : counts) lines.push_back(std::to_string(count) + ' ' + kind);
  return lines;
}

std::vector<std::string> Fabric::take_violations() {
  const Lock lock;
  return std::exchange(state_->violations, {});
}

OnHost::OnHost(Host& host) : previous_(std::exchange(host_of_thread, &host)) {}
OnHost::~OnHost() { host_of_thread = previous_; }

AsThread::AsThread(const void* identity) : previous_(std::exchange(assumed_thread, identity)) {}
AsThread::~AsThread() { assumed_thread = previous_; }

void Fabric::read_rings() {
  const Lock lock;
  state_->as_card(&pretend_card::CardOverVerbs::read_rings);
}

Runner::Runner(Fabric& fabric)
    : thread_([&fabric](const std::stop_token& stop) {
        const auto origin = std::chrono::steady_clock::now() - fabric.now();
        while (!stop.stop_requested()) {
          fabric.read_rings();
          fabric.advance_to(std::chrono::steady_clock::now() - origin);
          std::this_thread::sleep_for(200us);
        }
      }) {}

}  // namespace ibrelay::model
