#include "peers/machine.hpp"

#include <utility>

namespace ibrelay::model {
namespace {

EventChannel channel_on(Host& host) {
  const OnHost on(host);
  return {};
}

}  // namespace

Machine::Machine(Fabric& fabric, const DeviceSpec& spec, std::string_view address)
    : fabric_(fabric),
      host_(fabric.add_host()),
      device_(fabric.add_device(host_, spec, address)),
      channel_(channel_on(host_)) {
  fabric_.on_event(channel_.get(), [this] {
    if (std::exchange(events_due_, true)) return;
    fabric_.after(fabric_.random().up_to(10us), [this] { handle_events(); });
  });
}

// The agenda still holds actions of these peers, so the calls that destroy them must not run it.
Machine::~Machine() { fabric_.timing().advance_in_call_percent = 0; }

void Machine::listen(const Address& address, Welcome welcome) {
  Listener& listener =
      listeners_.emplace_back(Listener{CmId(channel_, RDMA_PS_TCP), std::move(welcome)});
  listener.id->context = &listener;
  listener.id.bind(address);
  listener.id.listen(0);
}

void Machine::handle_events() {
  events_due_ = false;
  while (std::optional<CmEvent> event = channel_.poll()) {
    rdma_cm_id* id = (*event)->id;
    const Peer::CmEvent copy{(*event)->event, (*event)->status, (*event)->param.conn,
                             Bytes(event->private_data().begin(), event->private_data().end())};
    event.reset();
    if (copy.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      ++requests_seen_;
      static_cast<Listener*>(id->context)->welcome(copy.private_data).answer(CmId(id), copy);
    } else {
      static_cast<Peer*>(id->context)->on_event(copy);
    }
  }
}

}  // namespace ibrelay::model
