#include "kinds/staged/connection.hpp"

#include <fmt/core.h>

#include "base/os/assert.hpp"
#include "config/text.hpp"
#include "kinds/staged/admission.hpp"
#include "kinds/staged/settings.hpp"
#include "kinds/staged/task/staged_circuit.hpp"

namespace ibrelay::kinds::staged {

using control::Group;

namespace {

/// Every session of a group is of this kind.
StagedSession& session_of(Group::Member* member) { return dynamic_cast<StagedSession&>(*member); }

/// A peer's name, safe to show on a terminal.
std::string printable(const std::string& name) {
  return config::is_printable(name) ? name : config::quote(name);
}

}  // namespace

StagedSession::StagedSession(Origin origin, control::Ticket ticket, const cm::Requested& request)
    : RcSession(origin, std::move(ticket), request) {
  if (Group* const own = group()) own->members.push_back(this);
  add_spare_places(services_.admission, client_host(), ticket_);
}

StagedSession::~StagedSession() {
  if (Group* const own = group()) std::erase(own->members, static_cast<Member*>(this));
}

std::unique_ptr<worker::Circuit> StagedSession::make_circuit(const cm::Resolved& server) {
  return std::make_unique<worker::StagedCircuit>(id_, open_ends(server, Spread::one_worker),
                                                 ticket_.opening.shape, *ticket_.opening.adapter,
                                                 settings_of(settings()).min_staging_size);
}

const char* StagedSession::review_accept(cm::PrivateData& data, cm::ReadDepths towards_client) {
  if (towards_client.issued == 0) return "the client allows no RDMA reads";
  return ticket_.opening.adapter->on_accept(data.bytes());
}

void StagedSession::on_established() {
  RcSession::on_established();
  watch_backlog();
}

void StagedSession::watch_backlog() {
  constexpr os::Duration stuck_after = std::chrono::seconds(5);
  if (!is_committed()) return;
  const worker::Backlog backlog = circuit_.running()->backlog(now());
  const bool was_stuck = std::exchange(is_stuck_, backlog.oldest >= stuck_after);
  if (is_stuck_ != was_stuck) services_.events.backlog_changed(status(), is_stuck_);
  // On whole seconds, so that the control thread wakes once for many connections.
  const os::TimePoint next = now() + (is_stuck_ ? os::Duration(1) : stuck_after - backlog.oldest);
  backlog_timer_.at(std::chrono::ceil<std::chrono::seconds>(next), [this] { watch_backlog(); });
}

void StagedSession::on_identified(const worker::Identified& event) {
  protocols::Identity& identity = identity_.emplace(event.identity);
  identity.host = printable(identity.host);
  identity.subsystem = printable(identity.subsystem);
  if (event.denial != nullptr) {
    const control::CloseReason denied{
        control::Reason::denied,
        fmt::format("{} (host {}, subsystem {})", event.denial, identity.host, identity.subsystem)};
    // The client has its answer, and leaves as it would a target that refused it.
    return is_hearing() ? reject(denied) : count_rejection(legs_.client.peer, denied);
  }
  if (!is_hearing()) return;
  if (ticket_.joined_group) {
    Group* const named = group_that_it_names();
    if (named == nullptr || !move_to(*named)) {
      return reject({control::Reason::backend_unreachable,
                     "its controller is not open here, or has all its queues"});
    }
  }
  dial_for(identity.discovers ? "" : identity.subsystem);
}

/// Two targets may give their controllers the same id, so a follower's first place was a guess.
Group* StagedSession::group_that_it_names() const {
  Group* newest = nullptr;
  const auto [first, last] = route().groups.equal_range(client_host());
  for (auto listing = first; listing != last; ++listing) {
    Group& each = *listing->second;
    if (!each.backend || !identity_ || each.name != identity_->group) continue;
    const auto& leader = session_of(each.members.front()).identity_;
    if (leader && leader->subsystem == identity_->subsystem) newest = &each;
  }
  return newest;
}

/// Takes a free place in that group, or changes places with a follower that is there on a guess.
bool StagedSession::move_to(Group& other) {
  Group& own = *ticket_.joined_group;
  if (&other == &own) return true;
  if (other.places_taken < other.places) {
    std::erase(own.members, static_cast<Member*>(this));
    other.members.push_back(this);
    ticket_.joined_group = take_place_in(other);
    return true;
  }
  const auto guest = std::ranges::find_if(
      other.members, [](Member* member) { return !session_of(member).identity_; });
  if (guest == other.members.end()) return false;
  std::swap(ticket_.joined_group, session_of(*guest).ticket_.joined_group);
  std::iter_swap(guest, std::ranges::find(own.members, static_cast<Member*>(this)));
  return true;
}

void StagedSession::on_other(const worker::Event& event) {
  if (const auto* identified = std::get_if<worker::Identified>(&event)) {
    on_identified(*identified);
  } else if (std::holds_alternative<worker::RequestsFinished>(event)) {
    IBRELAY_ASSERT(state() == State::winding_down);
    requests_finished_ = now();
  } else if (const std::shared_ptr<Group>& led = ticket_.led_group) {
    if (const auto* named = std::get_if<worker::GroupNamed>(&event)) led->name = named->id;
    if (std::holds_alternative<worker::GroupDisbanded>(event)) led->disband();
    if (const auto* kept = std::get_if<worker::SpareFollowersKept>(&event)) {
      led->keep_spare_places(kept->count);
    }
  }
  RcSession::on_other(event);
}

void StagedSession::on_leg_failure(worker::Side /*side*/, control::CloseReason reason) {
  if (reason.code != control::Reason::server_disconnected || state() == State::accepting) {
    return abort(std::move(reason));
  }
  note(std::move(reason));
  await_last_replies(now() + std::chrono::seconds(1));
}

/// A server may disconnect as soon as it has answered, as an iSCSI target does after a logout.
void StagedSession::await_last_replies(os::TimePoint deadline) {
  // Even the first look is after a pause, since the worker may not have polled that answer yet.
  last_replies_timer_.after(std::chrono::milliseconds(10), [this, deadline] {
    if (!is_committed()) return;
    const control::Counts replies = totals().from.server;
    if (replies.confirmed == replies.received || now() >= deadline) return release();
    await_last_replies(deadline);
  });
}

/// Closes once the whole group has finished its requests. An NVMe host that loses one queue tears
/// down the others, along with the commands in flight on them.
void StagedSession::await_requests(os::TimePoint deadline) {
  const std::vector<Member*> members =
      group() != nullptr ? group()->members : std::vector<Member*>{this};
  // On every round, since a follower may have joined after the last.
  for (Member* member : members) member->end_with_group(close_reason());
  if (std::ranges::none_of(members, &Member::is_busy)) return release();
  if (!requests_finished_ && now() >= deadline) {
    return abort(
        {control::Reason::close_timeout, "requests were still in flight after close_timeout"});
  }
  timer_.after(std::chrono::milliseconds(50), [this, deadline] { await_requests(deadline); });
}

void StagedSession::end_with_group(const control::CloseReason& reason) {
  if (state() != State::winding_down) end(reason);
}

bool StagedSession::is_busy() const {
  // The client's card has the last reply, but a Linux host may need its QP for a little longer, to
  // invalidate the request's memory key.
  constexpr auto client_lag = std::chrono::milliseconds(250);
  return is_committed() && (!requests_finished_ || now() < *requests_finished_ + client_lag);
}

}  // namespace ibrelay::kinds::staged
