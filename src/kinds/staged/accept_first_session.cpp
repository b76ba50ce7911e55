#include "kinds/staged/accept_first_session.hpp"

#include <algorithm>

#include "kinds/staged/admission.hpp"

namespace ibrelay::kinds::staged {

using control::CloseReason;
using control::Group;
using control::Reason;
using worker::Side;

namespace {

/// Returns null for a member of another class, which a reload can cause.
AcceptFirstSession* session_of(Group::Member* member) {
  return dynamic_cast<AcceptFirstSession*>(member);
}

}  // namespace

void AcceptFirstSession::on_built() {
  const int most_reads = staged_->end(Side::client).device->limits.max_qp_init_rd_atom;
  const cm::ReadDepths depths{
      .issued = static_cast<std::uint8_t>(std::min<int>(request().depths.issued, most_reads))};
  if (depths.issued == 0) return abort({Reason::protocol_error, "the client allows no RDMA reads"});
  try {
    StagedSession::ready_client(depths);
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  is_client_accepted_ = true;
  // A silent client must not hold up other connects, nor count against a backend.
  leave_setup();
  backend_->end_attempt();
  use_backend(nullptr);
  close_leg(Side::server);
  legs_.server = {.device = legs_.server.device};

  staged_->open_client();
  services_.cm.send(cm::Accept{leg_id(Side::client),
                               {staged_->qp(Side::client)->qp_num, depths,
                                cm::PrivateData(ticket_.opening.early_accept_data)}});
  timer_.at(deadline_, [this] { abort({Reason::client_silent, "it never named a subsystem"}); });
}

void AcceptFirstSession::on_identity(std::optional<CloseReason> denial) {
  if (state() != State::connecting || !identity_) {
    // The session ended before the worker's report came, and counts as one rejection at most.
    if (denial) note(std::move(*denial));
    return count_rejection();
  }
  if (denial) return reject(std::move(*denial));
  if (ticket_.joined_group) {
    Group* const named = named_group();
    if (named == nullptr || !move_to(*named)) {
      return reject(
          {Reason::backend_unreachable, "its controller is not open here, or has all its queues"});
    }
  }
  // The timeout starts again, because a host opens all its queues before it sends on any, and that
  // time is not a backend's.
  deadline_ = now() + settings().connect_timeout;
  dial_backends(identity_->is_discovery ? "" : identity_->subsystem);
}

/// Two targets may give their controllers the same id, so the group that an I/O queue joined when
/// it connected was a guess. This finds the one with both its controller id and its subsystem.
Group* AcceptFirstSession::named_group() const {
  Group* newest = nullptr;
  const auto [first, last] = route().groups.equal_range(client_host());
  for (auto listing = first; listing != last; ++listing) {
    Group& each = *listing->second;
    if (!each.backend || !identity_ || each.name != identity_->group) continue;
    const auto& leader = dynamic_cast<const StagedSession&>(*each.members.front()).identity();
    if (leader && leader->subsystem == identity_->subsystem) newest = &each;
  }
  return newest;
}

/// Takes a free place in that group, or changes places with a queue that is there on a guess.
bool AcceptFirstSession::move_to(Group& other) {
  Group& own = *ticket_.joined_group;
  if (&other == &own) return true;
  if (other.places_taken < other.places) {
    std::erase(own.members, static_cast<Member*>(this));
    other.members.push_back(this);
    ticket_.joined_group = take_place_in(other);
    return true;
  }
  const auto guessed = std::ranges::find_if(other.members, [](Member* member) {
    const AcceptFirstSession* session = session_of(member);
    return session != nullptr && !session->identity_;
  });
  if (guessed == other.members.end()) return false;
  std::swap(ticket_.joined_group, session_of(*guessed)->ticket_.joined_group);
  std::iter_swap(guessed, std::ranges::find(own.members, static_cast<Member*>(this)));
  return true;
}

void AcceptFirstSession::on_resolved(const cm::Resolved& server) {
  if (!is_client_accepted_) return StagedSession::on_resolved(server);
  const worker::End& end = staged_->end(Side::server);
  const ibv_qp_attr& built_for = end.init.attributes;
  if (end.device->name == server.port.device.str() && built_for.port_num == server.port.number &&
      built_for.pkey_index == server.init.attributes.pkey_index) {
    return connect();
  }
  abandon_attempt(
      "it is on another port or partition than the route's other backends, which subsystems does "
      "not allow; give it a route of its own");
}

void AcceptFirstSession::cancel_attempt(std::function<void()> then) {
  if (!is_client_accepted_) return StagedSession::cancel_attempt(std::move(then));
  close_leg(Side::server);
  then();
}

/// Linux takes no notice of a disconnect while it awaits an answer, and would wait a minute. So a
/// client that has been accepted gets an error for its command, and a second in which to leave.
void AcceptFirstSession::reject(CloseReason reason) {
  if (!is_client_accepted_) return abort(std::move(reason));
  if (backend_) backend_->end_attempt();
  note(std::move(reason));
  count_rejection();
  enter(State::closing);
  close_leg(Side::server);
  staged_->refuse_client();
  timer_.after(std::chrono::seconds(1), [this] { release(); });
}

void AcceptFirstSession::on_early_client_event(const cm::Event& event) {
  const bool has_left = std::holds_alternative<cm::Disconnected>(event) ||
                        std::holds_alternative<cm::Rejected>(event) ||
                        std::holds_alternative<cm::Failed>(event);
  if (!has_left || !is_client_accepted_) return;
  // A client that the adapter refused may leave before the worker reports its identity. It is then
  // counted when that report comes.
  identity_ ? abort({Reason::client_disconnected}) : release();
}

void AcceptFirstSession::on_fault(Side side, CloseReason reason) {
  is_connecting() ? abort(std::move(reason)) : StagedSession::on_fault(side, std::move(reason));
}

void AcceptFirstSession::lose_device(const std::string& device) {
  // No other backend can be tried once the circuit's device has gone.
  // NOLINTNEXTLINE(bugprone-parent-virtual-call)
  is_connecting() ? Session::lose_device(device) : StagedSession::lose_device(device);
}

}  // namespace ibrelay::kinds::staged
