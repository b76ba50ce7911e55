#pragma once

#include <memory>
#include <string>

#include "base/os/address_watch.hpp"
#include "base/os/loop.hpp"
#include "base/os/watches.hpp"
#include "cm/known_devices.hpp"
#include "cm/legs.hpp"
#include "cm/listeners.hpp"
#include "cm/service.hpp"
#include "cm/socket_listeners.hpp"

namespace ibrelay::cm {

/// The only holder of rdma_cm ids. The ids have no QP attached: `control` owns the QPs, and sets
/// their states from the transitions in the events.
class Manager final : public Service {
 public:
  /// Throws if the machine has no RDMA device.
  explicit Manager(const os::Clock& clock, const os::Launcher& launch = os::launch_thread,
                   os::AddressWatch addresses = {});

  void send(const Command& command) override;
  std::optional<Event> receive() override;
  os::SharedSocket socket_at(const ListenPoint& point) override { return sockets_.at(point); }
  [[nodiscard]] int fd() const override { return watches_.fd(); }
  [[nodiscard]] os::TimePoint due() const override;

 private:
  void execute(const Listen& command) { listeners_.open(command.point); }
  void execute(const ListenOnSocket& command) { sockets_.open(command.point); }
  void execute(const Unlisten& command) {
    listeners_.close(command.point);
    sockets_.close(command.point);
  }
  void execute(const auto& command) { legs_.execute(command); }

  std::optional<KernelEvent> fetch();
  void on(const KernelEvent& event);
  void check_devices();
  void lose_device(const std::string& device);

  const os::Clock& clock_;
  KnownDevices devices_;
  os::TimePoint next_device_check_;
  std::shared_ptr<const EventChannel> channel_ = std::make_shared<const EventChannel>();
  os::AddressWatch addresses_;
  os::Watches watches_;
  Events events_;
  Listeners listeners_;
  SocketListeners sockets_{events_};
  Legs legs_;
};

}  // namespace ibrelay::cm
