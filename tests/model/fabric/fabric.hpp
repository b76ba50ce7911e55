#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "fabric/agenda.hpp"
#include "fabric/random.hpp"
#include "fabric/topology.hpp"

// An RDMA fabric in memory. A program that links it gets its verbs and rdma_cm symbols from here.
// It is as strict as the strictest hardware: what a device might punish is recorded as a violation.
namespace ibrelay::model {

using namespace std::chrono_literals;

/// Where real devices differ. The seed chooses, and a test may overrule it.
struct Quirks {
  bool destroy_purges_completions = false;
  bool flushes_late_receives = false;
  /// Faults get Soft-RoCE's statuses and raise no asynchronous event.
  bool soft_roce_errors = false;
  /// A removed device raises DEVICE_FATAL, flushes nothing and refuses every change of state.
  bool removal_is_fatal = false;
  /// Ids bound to a removed device get DEVICE_REMOVAL.
  bool removal_is_announced = false;
  /// The address of a silent host still resolves, so only the connect times out.
  bool remembers_neighbours = false;
};

/// The usual longest delays. One in 64 is up to twenty times longer.
struct Timing {
  Duration wire = 2us;
  Duration acknowledgement = 4us;
  Duration flush = 20us;
  Duration cm = 100us;
  unsigned cm_loss_percent = 0;
  /// The kernel overlooks an ARP reply that comes too quickly, and finds it only at the timeout.
  bool overlooks_arp_replies = false;
  /// How often pending actions run at the start of a verbs call.
  unsigned advance_in_call_percent = 20;
};

struct State;

/// The model itself. A process has one Fabric at a time, and any thread may call it.
class Fabric {
 public:
  explicit Fabric(std::uint64_t seed);
  /// Aborts if there are violations that nobody took.
  ~Fabric();

  Quirks& quirks();
  /// The owner of QPs with this qp_context learns by other means that a send has been delivered,
  /// and may then change its buffer.
  void allow_early_reuse(const void* qp_context);
  Timing& timing();
  Random& random();
  /// Prints events, state changes and completions to standard error.
  void enable_trace();

  /// Threads run on the first host unless they say OnHost.
  Host& add_host();
  /// Port 1 gets `address`. Addresses reach one another within a subnet, and nothing routes.
  Device& add_device(Host& host, const DeviceSpec& spec, std::string_view address = {});
  /// An address that is added again gets a new GID index.
  void add_address(Port& port, std::string_view address);
  /// As if the address were on an IPoIB child interface with this P_Key.
  void put_in_partition(std::string_view address, std::uint16_t key);
  void remove_address(Port& port, std::string_view address);
  /// Listeners bound to the address stay on `from`, and get no event.
  void move_address(Port& from, Port& to, std::string_view address);
  /// Gives RDMA_CM_EVENT_ADDR_CHANGE to every id on the port, as a bond's failover does.
  void fail_over(Port& port);
  void set_cut(Port& port, bool cut);
  void set_active(Port& port, bool active);
  void remove_device(Device& device);
  void restore_device(Device& device);
  /// As a fault in the card would: QP_FATAL, the error state and flushes.
  void break_queue_pair(const ibv_qp* qp);
  /// Gives the id's path a service level, as a subnet manager would. Call it before connecting.
  void set_service_level(rdma_cm_id* id, std::uint8_t level);

  [[nodiscard]] Time now() const;
  /// When the next action is due; Time::max() if there is none.
  [[nodiscard]] Time next_due() const;
  void after(Duration delay, Action action);
  /// Runs the next action, if it is due by `limit`, and moves the clock to it.
  bool step(Time limit = Time::max());
  /// Runs every action due by `time`, and moves the clock there.
  void advance_to(Time time);

  /// Has the cards see what programs have written to their rings. A post or a poll does so too.
  void read_rings();

  /// Callbacks for scripted peers, which have no thread to sleep. `action` must only schedule work.
  void on_completion(ibv_cq* queue, Action action);
  void on_event(rdma_event_channel* channel, Action action);
  /// Runs at the start of each call from outside the agenda, to let another "thread" cut in.
  void on_call(std::function<void(std::string_view call)> action);
  /// Replaces the real sleep of a call that blocks, for a scheduler that has its own time.
  void on_block(std::function<void(Duration)> action);
  /// How often any descriptor has become readable.
  [[nodiscard]] std::uint64_t signals_raised() const;

  [[nodiscard]] std::vector<ibv_qp*> queue_pairs(const Host& host) const;
  /// The QP that has this number now, or null.
  [[nodiscard]] ibv_qp* queue_pair(std::uint32_t number) const;
  /// The QP that the id's peer named in its request or reply, even if it has been destroyed since.
  /// Unlike a QP's number, this pointer never comes to mean another QP.
  [[nodiscard]] ibv_qp* remote_queue_pair(const rdma_cm_id* id) const;
  /// One line, such as "2 QP", for each kind of object that the host still holds.
  [[nodiscard]] std::vector<std::string> leaks(const Host& host) const;
  [[nodiscard]] std::vector<std::string> take_violations();

 private:
  std::unique_ptr<State> state_;
};

/// Puts this thread on a host, whose devices it then sees.
class OnHost {
 public:
  explicit OnHost(Host& host);
  ~OnHost();
  OnHost(const OnHost&) = delete;

 private:
  Host* previous_;
};

/// Makes calls count as those of another thread, for a scheduler that runs many loops on one.
class AsThread {
 public:
  explicit AsThread(const void* identity);
  ~AsThread();
  AsThread(const AsThread&) = delete;

 private:
  const void* previous_;
};

/// Holds the fabric still, and with it the scripted peers. It nests. ThreadSanitizer sees neither
/// this lock nor what is done under it, or the lock would order every thread and hide their races.
class Lock {
 public:
  Lock();
  ~Lock();
  Lock(const Lock&) = delete;
};

/// Advances the fabric in real time, for programs that block on its descriptors.
class Runner {
 public:
  explicit Runner(Fabric& fabric);

 private:
  std::jthread thread_;
};

}  // namespace ibrelay::model
