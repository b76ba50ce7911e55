#include "tools/soak/ledger.hpp"

#include <fmt/format.h>

#include <stdexcept>

namespace ibrelay::soak {
namespace {

using State = load::Outcome::State;

std::string name_connection(Route route, Ledger::Id id) {
  return fmt::format("{} connection {:016x}", name_of(route), id);
}

/// Returns how many of the sends that completed at `sender` did not arrive. Throws if that is more
/// than a killed engine may cost.
std::uint64_t count_lost(Route route, Ledger::Id id, End sender, const load::Counts& sent,
                         const load::Counts& arrived) {
  const std::uint64_t lost = sent.confirmed - std::min(sent.confirmed, arrived.messages);
  const std::uint64_t allowed = route == Route::messages ? relay_window : 0;
  if (lost <= allowed) return lost;
  throw std::runtime_error(fmt::format(
      "{}: {} of the {}'s sends completed and {} arrived, but a killed engine may lose only {}",
      name_connection(route, id), sent.confirmed, name_of(sender), arrived.messages, allowed));
}

}  // namespace

void Ledger::add(Id id, Route route, DataPath path) {
  open_[id] = {.route = route, .path = path, .may_break = is_engine_dead_};
}

void Ledger::record(Route route, End end, const load::Outcome& outcome) {
  const auto found = open_.find(outcome.seed);
  const auto accuse = [&](std::string_view what) {
    return fmt::format("{}: the {} {}: {}", name_connection(route, outcome.seed), name_of(end),
                       what, outcome.error);
  };
  if (found != open_.end()) {
    EndState& state = end == End::client ? found->second.client : found->second.server;
    state.outcome = outcome;
    if (!state.messages_at_mark) state.messages_at_mark = outcome.counts.messages;
  }
  if (outcome.state == State::failed) throw std::runtime_error(accuse("found a fault"));
  // The server also reports connections that broke before they had a plan. Their clients have been
  // judged for them.
  if (found == open_.end()) return;
  Entry& entry = found->second;
  if (outcome.state == State::broken && !entry.may_break && entry.unexcused_break.empty()) {
    entry.unexcused_break = accuse("lost it, though no engine was killed");
  }
  if (!entry.has_closed()) return;
  if (!entry.unexcused_break.empty()) throw std::runtime_error(entry.unexcused_break);
  close(found->first, entry);
  open_.erase(found);
}

bool Ledger::Entry::has_closed() const {
  if (client.outcome.state == State::running) return false;
  // If nothing crossed, the server may never hear of the connection.
  const load::Counts& counts = client.outcome.counts;
  const bool may_be_unknown = client.outcome.state == State::broken && server.outcome.seed == 0 &&
                              counts.confirmed + counts.messages == 0;
  return server.outcome.state != State::running || may_be_unknown;
}

void Ledger::close(Id id, const Entry& entry) {
  const load::Outcome& client = entry.client.outcome;
  const load::Outcome& server = entry.server.outcome;
  const std::uint64_t lost =
      count_lost(entry.route, id, End::client, client.counts, server.counts) +
      count_lost(entry.route, id, End::server, server.counts, client.counts);
  Totals& totals = closed_[{entry.path, entry.route}];
  ++(client.state == State::complete ? totals.completed : totals.cut);
  totals.lost += lost;
  totals.counts += client.counts;
  totals.counts += server.counts;
}

void Ledger::on_engine_killed() {
  is_engine_dead_ = true;
  for (auto& [id, entry] : open_) entry.may_break = true;
}

void Ledger::mark() {
  for (auto& [id, entry] : open_) {
    entry.client.messages_at_mark.reset();
    entry.server.messages_at_mark.reset();
  }
}

bool Ledger::has_moved(Id id) const {
  const auto has_received = [](const EndState& end) {
    return end.messages_at_mark &&
           end.outcome.counts.messages > *end.messages_at_mark + peer_window;
  };
  const auto found = open_.find(id);
  return found != open_.end() && has_received(found->second.client) &&
         has_received(found->second.server);
}

std::string Ledger::describe(Id id) const {
  const auto progress_of = [](const EndState& end) {
    return fmt::format("{} after {} messages",
                       end.outcome.state == State::running ? "open" : "closed",
                       end.outcome.counts.messages);
  };
  const Entry& entry = open_.at(id);
  return fmt::format("{} (client {}, server {})", name_connection(entry.route, id),
                     progress_of(entry.client), progress_of(entry.server));
}

TotalsByRoute Ledger::totals() const {
  TotalsByRoute totals = closed_;
  for (const auto& [id, entry] : open_) {
    load::Counts& counts = totals[{entry.path, entry.route}].counts;
    counts += entry.client.outcome.counts;
    counts += entry.server.outcome.counts;
  }
  return totals;
}

}  // namespace ibrelay::soak
