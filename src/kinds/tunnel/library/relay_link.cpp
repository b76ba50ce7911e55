#include "kinds/tunnel/library/relay_link.hpp"

#include <fmt/core.h>

#include <system_error>

#include "base/os/random.hpp"
#include "kinds/tunnel/library/runtime.hpp"

namespace ibrelay::host {
namespace {

constexpr std::chrono::seconds lookup_timeout{5};
constexpr std::chrono::seconds link_timeout{15};
constexpr std::chrono::seconds ping_interval{2};
/// How long a relay may leave pings unanswered while its device still acknowledges them.
constexpr std::chrono::seconds answer_timeout{20};

}  // namespace

RelayLink::RelayLink(const Target& its_target, const Shared& shared, bool replaces_link,
                     os::TimePoint now)
    : target(its_target), shared_(shared), replaces_link_(replaces_link), due_(now + link_timeout) {
  try {
    EventChannel& events = events_.emplace();
    shared_.poller.add(events->fd);
    id_ = CmId(events, RDMA_PS_TCP);
    if (target.port) id_.bind(target.port->ip_address);
    lookup_ = {id_, address(), lookup_timeout};
  } catch (const Error& error) {
    close(id_ && !target.port ? explain_no_route(error.code()) : error.what());
  }
}

std::vector<wire::Message> RelayLink::serve(os::TimePoint now) {
  std::vector<wire::Message> messages;
  try {
    while (const std::optional<CmEvent> event = events_ ? events_->poll() : std::nullopt)
      on(*event);
    if (channel_) messages = channel_->receive();
    std::erase_if(messages,
                  [&](const wire::Message& message) { return handle_link_message(message, now); });
    if (channel_ && !channel_->failure().empty()) throw std::runtime_error(channel_->failure());
    // A disconnect takes effect only now, so that the messages just before it are not lost.
    if (is_disconnected_) throw std::runtime_error("it has closed its link");
    if (now >= due_) on_timer(now);
  } catch (const std::runtime_error& error) {
    if (view_ == nullptr) messages.clear();
    close(error.what());
  }
  return messages;
}

void RelayLink::on(const CmEvent& event) {
  switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return id_.resolve_route(lookup_timeout);
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return connect();
    case RDMA_CM_EVENT_CONNECT_RESPONSE: return prove(event);
    case RDMA_CM_EVENT_REJECTED: on_rejected(event);
    case RDMA_CM_EVENT_DISCONNECTED: is_disconnected_ = true; return;
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return;
    case RDMA_CM_EVENT_ADDR_ERROR:
      if (lookup_.try_again(id_, std::abs(event->status))) return;
      [[fallthrough]];
    default: on_unreachable(event);
  }
}

void RelayLink::fail_for_good(const std::string& why) {
  is_misconfigured_ = true;
  throw std::runtime_error(why);
}

void RelayLink::on_rejected(const CmEvent& event) {
  const auto rejection = wire::parse_private_data<wire::Rejection>(event.private_data());
  if (!rejection && !target.port) {
    throw std::runtime_error(
        fmt::format("no tunnel listens there, or that is its address on the other fabric; here, {}",
                    shared_.ports.describe()));
  }
  if (!rejection) {
    throw std::runtime_error("no tunnel listens there; start ibrelay run --protocol tunnel on it");
  }
  if (rejection->version != wire::version) {
    fail_for_good(wire::explain_versions(wire::version, rejection->version));
  }
  is_misconfigured_ = rejection->status == EACCES;
  throw std::runtime_error("it refused this host: " + rejection->reason.str());
}

void RelayLink::on_unreachable(const CmEvent& event) {
  const int code = std::abs(event->status);
  if (!target.port && event->event == RDMA_CM_EVENT_ADDR_ERROR) {
    throw std::runtime_error(explain_no_route(code));
  }
  throw std::runtime_error(
      fmt::format("it cannot be reached ({}, {}); check that its machine and its port are up",
                  rdma_event_str(event->event), std::generic_category().message(code)));
}

std::string RelayLink::explain_no_route(int code) {
  // After a timeout, there may be a route to a relay that is down.
  is_misconfigured_ = code != ETIMEDOUT;
  return fmt::format(
      "it cannot be reached ({}), and is in no subnet of this host's RDMA ports; give the relay's "
      "address on this host's fabric, where {}",
      std::generic_category().message(code), shared_.ports.describe());
}

void RelayLink::connect() {
  port_ = LocalPort::of(id_);
  wire::Channel& channel =
      channel_.emplace(id_->verbs, id_.transition_to(IBV_QPS_INIT), internal_qp_context());
  shared_.poller.add(channel.fd());
  nonce_ = os::random_value<wire::Nonce>();
  const wire::Hello hello{.nonce = nonce_, .replaces_link = replaces_link_};
  id_.connect(detail::parameters_for(channel.qp()->qp_num, {}, wire::bytes_of(hello)));
}

void RelayLink::prove(const CmEvent& response) {
  const auto hello = wire::parse_private_data<wire::Hello>(response.private_data());
  if (!hello || !channel_) fail_for_good("what listens there is no tunnel");
  if (hello->version != wire::version) {
    fail_for_good(wire::explain_versions(wire::version, hello->version));
  }
  const detail::Transitions transitions = detail::transitions_of(id_);
  path_ = wire::Path::of(transitions);
  constexpr std::uint8_t rnr_timer_of_1_ms = 14;
  detail::make_ready(channel_->qp(), transitions,
                     {rnr_timer_of_1_ms, std::max(wire::link_ack_timeout, path_.ack_timeout)});
  id_.establish();
  state_ = State::proving;
  const ibv_sa_path_rec& route = *id_->route.path_rec;
  transcript_ = {{nonce_, std::to_array(route.sgid.raw), channel_->qp()->qp_num},
                 {hello->nonce, std::to_array(route.dgid.raw),
                  transitions.ready_to_receive.attributes.dest_qp_num}};
  const wire::Key& key = shared_.settings.key;
  const ProcessName& name = shared_.settings.name;
  const bool has_job_key = !key.job_name().empty();
  send(wire::Authenticate{
      .proof = key.prove(wire::Prover::host, transcript_.bytes()),
      .pid = name.pid,
      .has_job_key = has_job_key,
      .job = decltype(wire::Authenticate::job)(has_job_key ? key.job_name() : name.job),
      .host = decltype(wire::Authenticate::host)(name.host),
      .program = decltype(wire::Authenticate::program)(name.program)});
  // The relay must know these before the program can give one to a peer.
  announce_addresses();
}

void RelayLink::announce_addresses() {
  if (state_ < State::proving || !port_) return;
  std::set<wire::Ip> names = shared_.ports.names_of(*port_);
  names.erase(wire::ip_of(port_->ip_address));
  for (const wire::Ip& name : announced_) {
    if (!names.contains(name)) send(wire::PortAddress{name, 0});
  }
  for (const wire::Ip& name : names) {
    if (!announced_.contains(name)) send(wire::PortAddress{name, 1});
  }
  announced_ = std::move(names);
}

void RelayLink::announce_standby(bool has_other_relay) {
  if (!is_draining_ || std::exchange(has_other_relay_, has_other_relay) == has_other_relay) return;
  send(wire::Standby{has_other_relay});
}

void RelayLink::ask_for_totals() {
  awaits_totals_ = true;
  send(wire::TotalsQuery());
}

bool RelayLink::leads_to(const wire::Ip& address) const {
  return std::ranges::any_of(far_subnets_,
                             [&](const auto& each) { return each.contains(address); });
}

bool RelayLink::handle_link_message(const wire::Message& message, os::TimePoint now) {
  unanswered_pings_ = 0;
  if (const auto* refusal = std::get_if<wire::LinkRefused>(&message)) {
    fail_for_good("it refused this host: " + refusal->reason.str());
  }
  if (state_ == State::proving) {
    if (const auto* far = std::get_if<wire::FarSubnet>(&message)) {
      far_subnets_.push_back(far->subnet);
      transcript_.add(*far);
    }
    if (const auto* link_info = std::get_if<wire::LinkInfo>(&message))
      on_link_info(*link_info, now);
  } else if (const auto* retiring = std::get_if<wire::Retiring>(&message)) {
    state_ = State::retiring;
    expects_new_link_ = retiring->expects_new_link != 0;
    return false;
  } else if (const auto* draining = std::get_if<wire::Draining>(&message)) {
    is_draining_ = draining->is_draining != 0;
  } else if (const auto* totals = std::get_if<wire::Totals>(&message)) {
    totals_ = *totals;
    awaits_totals_ = false;
  } else {
    return std::holds_alternative<wire::Ping>(message);
  }
  return true;
}

void RelayLink::on_link_info(const wire::LinkInfo& link_info, os::TimePoint now) {
  transcript_.add(link_info);
  if (!shared_.settings.key.is_proved_by(link_info.proof, wire::Prover::relay,
                                         transcript_.bytes())) {
    fail_for_good("it did not prove that it has this host's key");
  }
  const wire::TunnelInfo& tunnel = link_info.tunnel;
  if (!port_ || tunnel.fabric > 1 || tunnel.far_mtu < IBV_MTU_256 ||
      tunnel.far_mtu > IBV_MTU_4096) {
    fail_for_good("its description of the link was malformed");
  }
  PortView view{*port_, tunnel, target.rail};
  // With an LMC, the relay may see another of the port's LIDs than its first.
  if (view.is_infiniband) view.path.address.dlid = wire::real_lid(wire::lid_in(link_info.name));
  view_ = &shared_.views.add(view, far_subnets_);
  info_ = link_info;
  state_ = State::up;
  due_ = now + ping_interval;
}

void RelayLink::on_timer(os::TimePoint now) {
  if (state_ < State::up) throw std::runtime_error("it does not answer; check that it runs");
  // Silence is measured in unanswered pings and not by the clock, so that a process which was
  // suspended does not blame the relay.
  const os::Duration silence = ping_interval * unanswered_pings_++;
  // After an outage, the link recovers only when its QP retransmits. So the longest outage is
  // rounded up to a whole number of ACK timeouts.
  const os::Duration resend_interval = wire::Retries{wire::link_ack_timeout, 0}.duration();
  const auto resends = (longest_outage_ + resend_interval - os::Duration(1)) / resend_interval;
  if (silence > resends * resend_interval) {
    if (!channel_ || !channel_->is_idle()) throw std::runtime_error("it has stopped acknowledging");
    if (silence >= answer_timeout) throw std::runtime_error("it has stopped answering");
  }
  send(shared_.settings.is_verbose ? wire::Message(wire::TotalsQuery()) : wire::Ping());
  due_ = now + ping_interval;
}

void RelayLink::send(const wire::Message& message) {
  if (channel_) channel_->send(message);
}

void RelayLink::close(std::string why) {
  if (state_ == State::down) return;
  was_lost_ = std::exchange(state_, State::down) == State::up;
  failure_ = std::move(why);
  due_ = os::never;
  if (channel_) shared_.poller.remove(channel_->fd());
  if (events_) shared_.poller.remove((*events_)->fd);
  if (id_) id_.disconnect();
  channel_.reset();
  id_ = {};
  events_.reset();
}

}  // namespace ibrelay::host
