#include "cm/known_devices.hpp"

#include <stdexcept>

#include "cm/ids.hpp"
#include "ibrelay/verbs.hpp"

namespace ibrelay::cm {
namespace {

/// Returns the devices' names, or nothing if the list cannot be read. That differs from an empty
/// list, which means that every device has been removed.
std::optional<std::set<std::string>> list_devices() {
  errno = 0;
  const std::vector<std::string> devices = device_names();
  if (devices.empty() && (errno == ENOMEM || errno == EMFILE || errno == ENFILE)) return {};
  return std::set(devices.begin(), devices.end());
}

}  // namespace

KnownDevices::KnownDevices() : names_(list_devices().value_or(std::set<std::string>())) {
  if (!names_.empty()) return;
  throw std::runtime_error(
      "no RDMA device found; load the adapter's driver, install ibverbs-providers and check "
      "ibv_devices, or make a software one: rdma link add rxe0 type rxe netdev INTERFACE");
}

Port KnownDevices::use_port_of(const CmId& id) {
  const Port port = port_of(id.get());
  if (port.number != 0) names_.insert(port.device.str());
  return port;
}

std::vector<std::string> KnownDevices::check() {
  std::vector<std::string> gone;
  if (std::optional<std::set<std::string>> present = list_devices()) {
    std::ranges::set_difference(names_, *present, std::back_inserter(gone));
    names_ = std::move(*present);
  }
  return gone;
}

DeviceRemoved KnownDevices::forget(const std::string& device) {
  release_removed();
  names_.erase(device);
  const std::optional<std::set<std::string>> present = list_devices();
  return {DeviceName(device), present && present->empty()};
}

void KnownDevices::release_removed() {
  // librdmacm has no call for this, but does it whenever it lists the devices.
  if (ibv_context** contexts = rdma_get_devices(nullptr)) rdma_free_devices(contexts);
}

}  // namespace ibrelay::cm
