#pragma once

#include <optional>

#include "base/os/child.hpp"
#include "tools/load/outcome.hpp"
#include "tools/load/wire.hpp"
#include "tools/soak/settings.hpp"

// A peer is the load generator's client or server, in a process of its own. It takes orders from
// the soak, and reports to it, over a SOCK_SEQPACKET socket.
namespace ibrelay::soak {

/// The descriptors that the soak's children inherit.
enum ChildDescriptor : std::uint8_t {
  output_descriptor = os::Child::first_inherited,
  control_descriptor
};

/// Tells a client to open a connection with this plan, or to end it in order.
struct Order {
  load::Plan plan;
  bool closes = false;
};

void send_order(int socket, const Order& order);
/// Returns a peer's next report, without waiting. Its first one only says that it is ready.
std::optional<load::Outcome> receive_outcome(int socket);

/// Each runs until its process is killed. `timeout` is the longest wait for any progress.
void run_client(const Address& server, os::Duration timeout);
void run_server(const Address& address);

}  // namespace ibrelay::soak
