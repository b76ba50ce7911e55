#include "kinds/staged/connection.hpp"

#include "datapath/staged/staged_circuit.hpp"
#include "os/assert.hpp"

namespace ibrelay::kinds::staged {

using control::Group;

StagedSession::StagedSession(Origin origin, control::Ticket ticket, const cm::Requested& request)
    : Connection(origin, std::move(ticket), request) {
  if (Group* const own = group()) own->members.push_back(this);
}

StagedSession::~StagedSession() {
  if (Group* const own = group()) std::erase(own->members, static_cast<Member*>(this));
}

std::unique_ptr<datapath::Circuit> StagedSession::make_circuit(const cm::Resolved& server) {
  return std::make_unique<datapath::StagedCircuit>(id_, open_ends(server, Spread::one_worker),
                                                   ticket_.opening.shape, *ticket_.opening.adapter);
}

const char* StagedSession::review_accept(cm::PrivateData& data, cm::ReadDepths towards_client) {
  if (towards_client.issued == 0) return "the client allows no RDMA reads";
  return ticket_.opening.adapter->on_accept(data.bytes());
}

void StagedSession::on_other(const datapath::Event& event) {
  if (std::holds_alternative<datapath::RequestsFinished>(event)) {
    IBRELAY_ASSERT(state() == State::winding_down);
    requests_finished_ = now();
  } else if (const std::shared_ptr<Group>& led = ticket_.led_group) {
    if (const auto* named = std::get_if<datapath::GroupNamed>(&event)) led->name = named->id;
    if (std::holds_alternative<datapath::GroupDisbanded>(event)) led->disband();
  }
  Connection::on_other(event);
}

void StagedSession::on_leg_failure(datapath::Side /*side*/, control::Ending ending) {
  abort(std::move(ending));
}

/// Closes once the whole group has finished its requests. An NVMe host that loses one queue tears
/// down the others, along with the commands in flight on them.
void StagedSession::await_requests(os::TimePoint deadline) {
  const std::vector<Member*> members =
      group() != nullptr ? group()->members : std::vector<Member*>{this};
  // On every round, since a follower may have joined after the last.
  for (Member* member : members) member->end_with_group(noted_ending());
  if (std::ranges::none_of(members, &Member::is_busy)) return release();
  if (!requests_finished_ && now() >= deadline) {
    return abort(
        {control::Reason::close_timeout, "requests were still in flight after close_timeout"});
  }
  timer_.after(std::chrono::milliseconds(50), [this, deadline] { await_requests(deadline); });
}

void StagedSession::end_with_group(const control::Ending& ending) {
  if (state() != State::winding_down) end(ending);
}

bool StagedSession::is_busy() const {
  // The client's card has the last reply, but a Linux host may need its QP for a little longer, to
  // invalidate the request's memory key.
  constexpr auto client_lag = std::chrono::milliseconds(250);
  return is_committed() && (!requests_finished_ || now() < *requests_finished_ + client_lag);
}

}  // namespace ibrelay::kinds::staged
