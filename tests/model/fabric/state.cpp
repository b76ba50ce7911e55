#include "fabric/state.hpp"

#include <cstdio>

namespace ibrelay::model {

std::uint32_t State::take_number(std::vector<std::uint32_t>& freed) {
  if (freed.empty()) return ++last_number;
  const std::uint32_t number = freed.back();
  freed.pop_back();
  return number;
}

Duration State::delay(Duration usual_longest) {
  const bool straggles = random.index(64) == 0;
  return random.up_to(straggles ? usual_longest * 20 : usual_longest);
}

bool State::step(Time limit) {
  const Time due = agenda.next_due();
  if (due > limit || due == Time::max()) return false;
  now = std::max(now, due);
  ++depth;
  agenda.take()();
  --depth;
  return true;
}

void State::violation(std::string text) {
  constexpr std::size_t most_kept = 20;
  trace("VIOLATION: " + text);
  if (violations.size() < most_kept) violations.push_back(std::move(text));
}

void State::trace(const std::string& text) const {
  if (!tracing) return;
  std::fprintf(stderr, "%.7f %s\n", std::chrono::duration<double>(now).count(), text.c_str());
}

Port* State::port_with(const Gid& gid) const {
  const auto entry = ports.find(gid);
  return entry == ports.end() ? nullptr : entry->second;
}

Port* State::follow(const Qp& sender, const ibv_ah_attr& path) const {
  const Port& source = sender.port();
  if (!source.carries_traffic() || sender.origin->stale()) return nullptr;
  if (source.is_infiniband()) {
    for (const auto& [gid, port] : ports) {
      if (port->subnet != source.subnet || port->lid != path.dlid) continue;
      const bool is_named = path.is_global == 0 || port->gids.front() == to_gid(path.grh.dgid);
      return is_named && port->carries_traffic() ? port : nullptr;
    }
    return nullptr;
  }
  const std::optional<Gid>& own = source.gids.at(path.grh.sgid_index);
  const Gid wanted = to_gid(path.grh.dgid);
  Port* destination = port_with(wanted);
  const bool arrives =
      own && in_same_subnet(*own, wanted) && destination && destination->carries_traffic();
  return arrives ? destination : nullptr;
}

Qp* State::queue_pair(std::uint32_t number) const {
  const auto entry = queue_pairs.find(number);
  return entry == queue_pairs.end() ? nullptr : entry->second;
}

}  // namespace ibrelay::model
