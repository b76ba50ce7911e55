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

std::string explain_rejection(const CmEvent& event) {
  if (const auto rejection = wire::parse_private_data<wire::Rejection>(event.private_data())) {
    return rejection->version == wire::version
               ? "it refused this host: " + rejection->reason.str()
               : wire::explain_versions(wire::version, rejection->version);
  }
  return "no tunnel listens there; start ibrelay run --protocol tunnel on it";
}

}  // namespace

RelayLink::RelayLink(std::size_t relay_index, const Settings& settings, PortViews& views,
                     const os::Poller& poller, os::TimePoint now)
    : relay(relay_index),
      settings_(settings),
      views_(views),
      poller_(poller),
      due_(now + link_timeout) {
  try {
    EventChannel& events = events_.emplace();
    poller_.add(events->fd);
    id_ = CmId(events, RDMA_PS_TCP);
    lookup_ = {id_, address(), lookup_timeout};
  } catch (const Error& error) {
    close(error.what());
  }
}

std::vector<wire::Message> RelayLink::serve(os::TimePoint now) {
  std::vector<wire::Message> messages;
  try {
    // Messages are read before CM events, so that those just before a disconnect are not lost.
    if (channel_) messages = channel_->receive();
    std::erase_if(messages,
                  [&](const wire::Message& message) { return handle_link_message(message, now); });
    if (channel_ && !channel_->failure().empty()) throw std::runtime_error(channel_->failure());
    while (const std::optional<CmEvent> event = events_ ? events_->poll() : std::nullopt)
      on(*event);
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
    case RDMA_CM_EVENT_REJECTED: throw std::runtime_error(explain_rejection(event));
    case RDMA_CM_EVENT_DISCONNECTED: throw std::runtime_error("it has closed its link");
    case RDMA_CM_EVENT_ADDR_CHANGE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT: return;
    case RDMA_CM_EVENT_ADDR_ERROR:
      if (lookup_.try_again(id_, std::abs(event->status))) return;
      [[fallthrough]];
    default:
      throw std::runtime_error(fmt::format(
          "it cannot be reached ({}, {}); give its address on this host's fabric",
          rdma_event_str(event->event), std::generic_category().message(std::abs(event->status))));
  }
}

void RelayLink::connect() {
  wire::Channel& channel =
      channel_.emplace(id_->verbs, id_.transition_to(IBV_QPS_INIT), internal_qp_context());
  poller_.add(channel.fd());
  nonce_ = os::random_value<wire::Nonce>();
  const wire::Hello hello{.nonce = nonce_};
  id_.connect(detail::parameters_for(channel.qp()->qp_num, {}, wire::bytes_of(hello)));
}

void RelayLink::prove(const CmEvent& response) {
  const auto hello = wire::parse_private_data<wire::Hello>(response.private_data());
  if (!hello || !channel_) throw std::runtime_error("what listens there is no tunnel");
  if (hello->version != wire::version) {
    throw std::runtime_error(wire::explain_versions(wire::version, hello->version));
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
  send(wire::Authenticate{settings_.key.prove(wire::Prover::host, transcript_.bytes())});
}

bool RelayLink::handle_link_message(const wire::Message& message, os::TimePoint now) {
  unanswered_pings_ = 0;
  if (const auto* refusal = std::get_if<wire::LinkRefused>(&message)) {
    throw std::runtime_error("it refused this host: " + refusal->reason.str());
  }
  if (state_ == State::proving) {
    if (const auto* subnet = std::get_if<wire::FarSubnet>(&message)) {
      far_subnets_.push_back(*subnet);
      transcript_.add(*subnet);
    }
    if (const auto* link_info = std::get_if<wire::LinkInfo>(&message))
      on_link_info(*link_info, now);
    return true;
  }
  if (std::holds_alternative<wire::Retiring>(message)) state_ = State::retiring;
  return std::holds_alternative<wire::Ping>(message);
}

void RelayLink::on_link_info(const wire::LinkInfo& link_info, os::TimePoint now) {
  transcript_.add(link_info);
  if (!settings_.key.is_proved_by(link_info.proof, wire::Prover::relay, transcript_.bytes())) {
    throw std::runtime_error("it did not prove that it has this host's key");
  }
  if (link_info.fabric > 1 || link_info.far_mtu < IBV_MTU_256 || link_info.far_mtu > IBV_MTU_4096) {
    throw std::runtime_error("its description of the link was malformed");
  }
  view_ = &views_.add(id_->verbs, path_, link_info, far_subnets_);
  max_message_size_ = link_info.max_message_size;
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
  send(wire::Ping());
  due_ = now + ping_interval;
}

void RelayLink::send(const wire::Message& message) {
  if (channel_) channel_->send(message);
}

void RelayLink::close(std::string why) {
  if (std::exchange(state_, State::down) == State::down) return;
  failure_ = std::move(why);
  due_ = os::never;
  if (channel_) poller_.remove(channel_->fd());
  if (events_) poller_.remove((*events_)->fd);
  if (id_) id_.disconnect();
  channel_.reset();
  id_ = {};
  events_.reset();
}

}  // namespace ibrelay::host
