#include "cm/multiplexer.hpp"

#include <utility>

namespace ibrelay::cm {
namespace {

constexpr int max_per_turn = 64;

/// Whether a command makes its engine the owner of the leg, until the Closed event. Other commands
/// do not, because they may arrive after that event.
bool claims_its_leg(const Command& command) {
  return std::holds_alternative<Resolve>(command) || std::holds_alternative<Join>(command) ||
         std::holds_alternative<Close>(command);
}

std::optional<ListenPoint> point_to_open(const Command& command) {
  if (const auto* listen = std::get_if<Listen>(&command)) return listen->point;
  if (const auto* listen = std::get_if<ListenOnSocket>(&command)) return listen->point;
  return std::nullopt;
}

}  // namespace

Multiplexer::Multiplexer(Service& manager) : manager_(manager) {
  poller_.add(manager_.fd());
  poller_.add(changed_.fd());
}

void Multiplexer::connect(EngineId engine, os::Descriptor socket) {
  const std::scoped_lock lock(mutex_);
  poller_.add(socket.get());
  engines_.emplace(engine, Engine{Channel<Event, Command>(std::move(socket))});
}

bool Multiplexer::promote(EngineId engine, const Superseded& superseded) {
  const std::scoped_lock lock(mutex_);
  const auto found = engines_.find(engine);
  if (found == engines_.end()) return false;
  // Read the new engine's Listen commands first, or a listener that both engines want would close
  // for a moment.
  while (read_commands(engine, found->second)) continue;
  if (found->second.channel.has_ended()) return false;

  if (const std::optional<EngineId> before = std::exchange(current_, engine)) {
    Engine& old = engines_.at(*before);
    // Superseded follows the old engine's last request, so that the engine cannot exit with one
    // unread.
    old.channel.send(superseded);
    old.superseded = true;
    old.wanted.clear();
    close_unwanted_listeners();
  }
  for (const Requested& request : std::exchange(held_, {})) offer(request);
  for (const ListenPoint& point : std::set(found->second.unsent_sockets)) offer_socket(point);
  changed_.ring();
  return true;
}

void Multiplexer::retire(EngineId engine, const Superseded& superseded) {
  const std::scoped_lock lock(mutex_);
  const auto found = engines_.find(engine);
  if (found != engines_.end()) found->second.channel.send(superseded);
  changed_.ring();
}

os::TimePoint Multiplexer::turn(const os::Clock& clock) {
  const std::scoped_lock lock(mutex_);
  changed_.clear();
  bool more = false;
  for (auto next = engines_.begin(); next != engines_.end();) {
    auto& [id, engine] = *next++;
    more |= read_commands(id, engine);
    if (engine.channel.has_ended()) disconnect(id);
  }
  more |= read_events();
  os::TimePoint due = more ? os::at_once : manager_.due();
  for (const auto& [id, engine] : engines_) due = std::min(due, engine.channel.due(clock.now()));
  return due;
}

bool Multiplexer::read_commands(EngineId id, Engine& engine) {
  for (int count = 0; count < max_per_turn; ++count) {
    const std::optional<Command> command = engine.channel.receive();
    if (!command) return false;
    forward(id, engine, *command);
  }
  return true;
}

bool Multiplexer::read_events() {
  for (int count = 0; count < max_per_turn; ++count) {
    const std::optional<Event> event = manager_.receive();
    if (!event) return false;
    forward(*event);
  }
  return true;
}

void Multiplexer::forward(EngineId id, Engine& engine, const Command& command) {
  if (const auto* unlisten = std::get_if<Unlisten>(&command)) {
    engine.unsent_sockets.erase(unlisten->point);
    if (engine.wanted.erase(unlisten->point) != 0) close_if_unwanted(unlisten->point);
    return;
  }
  if (const std::optional<ListenPoint> point = point_to_open(command)) {
    if (engine.superseded) return;
    engine.wanted.insert(*point);
    listeners_.insert(*point);
    if (is_socket(point->transport)) engine.unsent_sockets.insert(*point);
  } else if (const std::optional<LegId> leg = leg_of(command); leg && claims_its_leg(command)) {
    owners_.emplace(*leg, id);
  }
  manager_.send(command);
}

void Multiplexer::forward(const Event& event) {
  if (const auto* request = std::get_if<Requested>(&event)) return offer(*request);
  if (const auto* socket = std::get_if<SocketOffered>(&event)) return offer_socket(socket->point);
  const std::optional<LegId> leg = leg_of(event);
  if (!leg) {
    for (auto& [id, engine] : engines_) engine.channel.send(event);
  } else if (const auto owner = owners_.find(*leg); owner != owners_.end()) {
    engines_.at(owner->second).channel.send(event);
    if (std::holds_alternative<Closed>(event)) owners_.erase(owner);
  }
}

void Multiplexer::offer(const Requested& request) {
  auto* channel = current_ ? &engines_.at(*current_).channel : nullptr;
  if ((channel != nullptr ? channel->backlog() : held_.size()) >= max_waiting) {
    manager_.send(Close{request.leg});
  } else if (channel == nullptr) {
    held_.push_back(request);
  } else {
    owners_.emplace(request.leg, *current_);
    channel->send(request);
  }
}

void Multiplexer::offer_socket(const ListenPoint& point) {
  if (!current_) return;
  Engine& engine = engines_.at(*current_);
  const os::SharedSocket socket = manager_.socket_at(point);
  if (socket && engine.unsent_sockets.erase(point) != 0) {
    engine.channel.send(SocketOffered{point}, socket);
  }
}

void Multiplexer::disconnect(EngineId id) {
  std::erase_if(owners_, [&](const auto& owner) {
    if (owner.second == id) manager_.send(Close{owner.first});
    return owner.second == id;
  });
  if (current_ == id) current_.reset();
  const bool had_listeners = !engines_.at(id).wanted.empty();
  poller_.remove(engines_.at(id).channel.fd());
  engines_.erase(id);
  if (had_listeners) close_unwanted_listeners();
}

void Multiplexer::close_if_unwanted(const ListenPoint& point) {
  const auto wants_it = [&](const auto& engine) { return engine.second.wanted.contains(point); };
  // With no current engine, every listener is kept for the next one.
  if (!current_ || std::ranges::any_of(engines_, wants_it)) return;
  if (listeners_.erase(point) != 0) manager_.send(Unlisten{point});
}

void Multiplexer::close_unwanted_listeners() {
  for (const ListenPoint& point : std::set(listeners_)) close_if_unwanted(point);
}

}  // namespace ibrelay::cm
