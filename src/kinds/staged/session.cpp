#include "kinds/staged/session.hpp"

#include <fmt/core.h>

#include "config/text.hpp"
#include "control/session/sessions.hpp"
#include "kinds/staged/admission.hpp"
#include "kinds/staged/settings.hpp"

namespace ibrelay::kinds::staged {

using control::Group;

namespace {

/// A peer's name, safe to show on a terminal.
std::string printable(const std::string& name) {
  return config::is_printable(name) ? name : config::quote(name);
}

}  // namespace

StagedSession::StagedSession(Origin origin, control::Ticket ticket, const cm::Requested& request)
    : RcSession(origin, std::move(ticket), request) {
  if (Group* const own = group()) own->members.push_back(this);
  add_spare_places(services_.memory.admission, client_host(), ticket_);
}

StagedSession::~StagedSession() {
  if (Group* const own = group()) std::erase(own->members, static_cast<Member*>(this));
}

std::unique_ptr<worker::Circuit> StagedSession::make_circuit(const cm::Resolved& server) {
  Observer& observer = *this;
  auto circuit = std::make_unique<worker::StagedCircuit>(
      id_, open_ends(server, Spread::one_worker), ticket_.opening.shape, *ticket_.opening.adapter,
      observer, settings_of(settings()).min_staging_size);
  staged_ = circuit.get();
  return circuit;
}

std::unique_ptr<control::Lease> StagedSession::make_lease(const control::Lease::Owner& owner) {
  return std::make_unique<control::StagingLease>(owner, services_.memory.staging_pool);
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
  if (!is_live()) return;
  const worker::Backlog backlog = circuit_.running()->backlog(now());
  const bool was_stuck = std::exchange(is_stuck_, backlog.oldest >= stuck_after);
  if (is_stuck_ != was_stuck) services_.runtime.events.backlog_changed(status(), is_stuck_);
  // Checks fall on whole seconds, so that the control thread wakes once for many connections.
  const os::TimePoint next = now() + (is_stuck_ ? os::Duration(1) : stuck_after - backlog.oldest);
  backlog_timer_.at(std::chrono::ceil<std::chrono::seconds>(next), [this] { watch_backlog(); });
}

void StagedSession::on_identified(const protocols::Identity& identity, const char* denial) {
  protocols::Identity& shown = identity_.emplace(identity);
  shown.host = printable(shown.host);
  shown.subsystem = printable(shown.subsystem);
  // A limit may name the host.
  apply_rate_limits();
  if (denial == nullptr) return on_identity(std::nullopt);
  on_identity(control::CloseReason{
      control::Reason::denied,
      fmt::format("{} (host {}, subsystem {})", denial, shown.host, shown.subsystem)});
}

void StagedSession::on_identity(std::optional<control::CloseReason> denial) {
  // The adapter has answered the client, which leaves as it would a target that had refused it.
  if (denial) services_.sessions.count_rejection(*ticket_.route, requester(), std::move(*denial));
}

void StagedSession::on_group_id(std::uint32_t id) {
  if (ticket_.led_group) ticket_.led_group->name = id;
}

void StagedSession::on_followers_released() {
  if (ticket_.led_group) ticket_.led_group->release_if_unused();
}

void StagedSession::on_spare_followers_limited(std::uint32_t count) {
  if (ticket_.led_group) ticket_.led_group->keep_spare_places(count);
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
  // Even the first check waits, since the worker may not have polled that answer yet.
  last_replies_timer_.after(std::chrono::milliseconds(10), [this, deadline] {
    if (!is_live()) return;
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
  // This is repeated in every round, since a follower may have joined after the last one.
  for (Member* member : members) member->end_with_group(close_reason());
  if (std::ranges::none_of(members, &Member::is_busy)) return release();
  if (!requests_finished_ && now() >= deadline) {
    return abort(
        {control::Reason::close_timeout, "requests were still in flight after close_timeout"});
  }
  timer_.after(std::chrono::milliseconds(50), [this, deadline] { await_requests(deadline); });
}

void StagedSession::end_with_group(const control::CloseReason& reason) {
  if (state() != State::draining) end(reason);
}

bool StagedSession::is_busy() const {
  // The client's card has the last reply, but a Linux host may need its QP for a little longer, to
  // invalidate the request's memory key.
  constexpr auto client_lag = std::chrono::milliseconds(250);
  return is_live() && (!requests_finished_ || now() < *requests_finished_ + client_lag);
}

}  // namespace ibrelay::kinds::staged
