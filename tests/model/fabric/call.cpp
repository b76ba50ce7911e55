#include "fabric/call.hpp"

namespace ibrelay::model {

Call::Call(const char* name) : name_(name) {
  if (fabric_.depth == 0) {
    // A worker that posts or polls may have written to a ring earlier in its turn.
    if (std::string_view(name).starts_with("ibv_po"))
      fabric_.as_card(&pretend_card::CardOverVerbs::read_rings);
    if (fabric_.random.percent(fabric_.timing.advance_in_call_percent)) {
      const Time limit = fabric_.now + fabric_.timing.wire;
      for (auto steps = fabric_.random.between(1, 4); steps > 0; --steps) fabric_.step(limit);
    }
    if (fabric_.on_call) fabric_.on_call(name);
  }
  ++fabric_.depth;
}

Call::~Call() { --fabric_.depth; }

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
  // A write to a ring cannot be refused.
  if (fabric_.card_depth != 0 || !host.intercept || !host.intercept(name_, qp)) return false;
  fabric_.trace(std::string("injected failure of ") + name_);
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
  fabric_.violation(std::string(name_) + ": " + what);
  return code;
}

}  // namespace ibrelay::model
