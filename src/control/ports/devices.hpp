#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/os/watches.hpp"
#include "worker/device.hpp"

namespace ibrelay::control {

struct PortName {
  std::string device;
  unsigned number = 0;

  [[nodiscard]] std::string to_string() const { return device + ':' + std::to_string(number); }
  auto operator<=>(const PortName&) const =
      default;  // NOLINT(modernize-use-nullptr): a false alarm
};

/// The devices in use, each opened once, and their asynchronous events.
class Devices {
 public:
  /// The handler is called after the event is acknowledged, so it may destroy what the event names.
  /// `connection` is the session whose QP has failed, and zero for any other event. The QPs of
  /// health checks and self-tests belong to no session.
  using Handler = std::function<void(const std::string& device, const ibv_async_event& event,
                                     std::uint64_t connection)>;

  Devices(os::Watches& watches, Handler handler)
      : watches_(watches), handler_(std::move(handler)) {}

  std::shared_ptr<worker::Device> open(const std::string& name);
  /// Whether this device is still in use: false once forget() has been called for it.
  [[nodiscard]] bool is_open(const worker::Device& device) const {
    const auto found = open_.find(device.name);
    return found != open_.end() && found->second.get() == &device;
  }
  /// Whether the port is up, and its device can be opened. The answer is kept until a port event or
  /// forget_port_states().
  bool is_active(const PortName& port);
  void forget_port_states() { active_.clear(); }
  /// Drops a device, which closes when its last connection has gone. The next open() starts afresh.
  void forget(const std::string& name);
  /// Every port of every device that can be opened.
  static std::vector<PortName> all_ports();

 private:
  void read_event(const std::string& name);

  os::Watches& watches_;
  Handler handler_;
  std::map<std::string, std::shared_ptr<worker::Device>> open_;
  std::map<PortName, bool> active_;
};

}  // namespace ibrelay::control
