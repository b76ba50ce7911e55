#include "fabric/call.hpp"

namespace ibrelay::model {

Call::Call(const char* name) : name_(name) {
  State& fabric = state();
  if (fabric.depth == 0) {
    if (fabric.random.percent(fabric.timing.advance_in_call_percent)) {
      const Time limit = fabric.now + fabric.timing.wire;
      for (auto steps = fabric.random.between(1, 4); steps > 0; --steps) fabric.step(limit);
    }
    if (fabric.on_call) fabric.on_call();
  }
  ++fabric.depth;
}

Call::~Call() { --state().depth; }

bool Call::accepts(const Object& object) const {
  if (!object.alive) misuse(std::string("the ") + object.kind + " was already destroyed");
  return object.alive;
}

int Call::refusal(const Object& object, const ibv_qp* qp) const {
  if (!accepts(object)) return EINVAL;
  if (object.origin != nullptr && object.origin->stale()) return EIO;
  return intercepted(*object.host, qp) ? ENOMEM : 0;
}

bool Call::intercepted(const Host& host, const ibv_qp* qp) const {
  if (!host.intercept || !host.intercept(name_, qp)) return false;
  state().trace(std::string("injected failure of ") + name_);
  return true;
}

int Call::destroy(Object& object) const {
  if (!accepts(object)) return EINVAL;
  if (object.dependents > 0) return misuse("objects made from it still exist", EBUSY);
  if (object.unacknowledged_events > 0) misuse("it would wait for ever for an event's ack");
  if (object.origin != nullptr) object.origin->forget_events_of(object);
  object.retire();
  return 0;
}

int Call::misuse(const std::string& what, int code) const {
  state().violation(std::string(name_) + ": " + what);
  return code;
}

}  // namespace ibrelay::model
