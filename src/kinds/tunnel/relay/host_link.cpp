#include "kinds/tunnel/relay/host_link.hpp"

#include <fmt/core.h>

#include <filesystem>
#include "base/os/random.hpp"
#include "control/listeners.hpp"
#include "control/session/qp_states.hpp"
#include "kinds/tunnel/relay/linked_session.hpp"
#include "kinds/tunnel/relay/tables.hpp"
#include "kinds/tunnel/relay/users.hpp"

namespace ibrelay::kinds::tunnel {

using control::CloseReason;
using control::Reason;
using worker::Side;

namespace {

/// How often a link looks for a drain, a reload or an offer that has expired.
constexpr auto watch_interval = std::chrono::seconds(1);
constexpr auto last_message_timeout = std::chrono::seconds(2);

wire::Hello hello_in(const cm::Requested& request) {
  return wire::parse_private_data<wire::Hello>(request.data.bytes()).value_or(wire::Hello());
}

}  // namespace

Reason disconnect_reason(Side side) {
  return side == Side::client ? Reason::client_disconnected : Reason::server_disconnected;
}

wire::Text text_for(const CloseReason& reason) {
  return wire::Text(reason.detail.empty() ? name_of(reason.code) : reason.detail);
}

std::string wrong_side_advice(const Address& other_end) {
  return fmt::format("that is the relay's address on the other fabric; give {} instead",
                     other_end.host());
}

cm::PrivateData rejection_for(const CloseReason& reason, int status) {
  return cm::PrivateData(
      wire::bytes_of(wire::Rejection{.status = status, .reason = text_for(reason)}));
}

control::Cost HostLink::cost() {
  const control::Cost completion_channel{.open_files = 1};
  return completion_channel +
         control::cost_of({os::round_up(wire::Channel::buffer_bytes, os::page_size),
                           std::uint64_t{2} * wire::Channel::window});
}

HostLink::HostLink(Origin origin, control::Ticket ticket, const cm::Requested& request)
    : Session(origin, std::move(ticket)),
      tables_(Tables::of(*ticket_.route)),
      request_(request),
      host_{.side = side_of(request.point, settings()),
            .address = request.peer,
            .relay_address = request.local,
            .port = request.port,
            .path = wire::Path::of(request.transitions)} {
  legs_.client = {request.peer, request.local, request.port.device.str()};
  control::apply_service_class(host_.path.address, settings());
}

HostLink::~HostLink() {
  // Only a relay that is being destroyed leaves a link open.
  for (LinkedSession* user : std::exchange(users_, {})) user->forget(*this);
}

void HostLink::start() {
  try {
    if (const std::optional<std::string> denial = identify()) {
      return abort({Reason::denied, *denial});
    }
    accept();
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  timer_.after(settings().connect_timeout, [this] {
    abort({Reason::connect_timeout, "the host never introduced itself"});
  });
}

ibv_port_attr HostLink::query_port(Side side) const {
  const Address own = address_on(side, settings());
  const std::optional<cm::Port> port = services_.listeners.port_at({own});
  if (!port) throw Error("listen", EADDRNOTAVAIL, "the relay is waiting for " + own.host());
  return services_.ports.devices.open(port->device.str())->context.query_port(port->number);
}

std::optional<std::string> HostLink::identify() {
  const ibv_port_attr far = query_port(opposite(host_.side));
  const bool on_infiniband = query_port(host_.side).link_layer == IBV_LINK_LAYER_INFINIBAND;
  const bool far_is_infiniband = far.link_layer == IBV_LINK_LAYER_INFINIBAND;
  host_.has_virtual_subnet = on_infiniband || far_is_infiniband;
  const Address own_end = address_on(host_.side, settings());
  const Address far_end = address_on(opposite(host_.side), settings());
  tunnel_ = {wire::ip_of(far_end), wire::fabric_number(own_end, far_end), host_.has_virtual_subnet,
             far_is_infiniband, static_cast<std::uint8_t>(far.active_mtu)};
  const ibv_ah_attr& path = host_.path.address;
  const wire::Ip gid = std::to_array(path.grh.dgid.raw);
  if (!is_allowed_on(host_.side, host_.address, settings())) {
    return wrong_side_advice(far_end);
  }
  if (!host_.has_virtual_subnet) {
    host_.name = gid;
    return std::nullopt;
  }
  if (on_infiniband && path.dlid >= wire::lids_per_fabric) {
    return fmt::format("LID {} is too high; a tunnel takes those below {}", path.dlid,
                       wire::lids_per_fabric);
  }
  if (!on_infiniband &&
      !wire::share_prefix(gid, wire::ip_of(host_.relay_address), wire::lid_prefix_bits)) {
    return "to reach InfiniBand, a RoCE host's address may differ from the relay's only in its "
           "last 14 bits";
  }
  const std::uint16_t lid = on_infiniband ? path.dlid : wire::lid_for(gid);
  host_.name = wire::name_for(wire::virtual_lid(tunnel_.fabric, lid));
  return std::nullopt;
}

void HostLink::accept() {
  device_ = services_.ports.devices.open(request_.port.device.str());
  wire::Channel& channel =
      channel_.emplace(device_->context.get(), request_.transitions.init, &id_);
  services_.runtime.watches.add(channel.fd(), [this] { read_channel(); });
  cm::Transitions transitions = request_.transitions;
  transitions.ready_to_receive.attributes.ah_attr = host_.path.address;
  detail::make_ready(channel.qp(), transitions,
                     {control::rnr_timer_code(settings().rnr_delay),
                      std::max(wire::link_ack_timeout, host_.path.ack_timeout), cm::ReadDepths()});
  const wire::Hello own{.nonce = os::random_value<wire::Nonce>()};
  transcript_ = {{hello_in(request_).nonce, std::to_array(request_.peer_gid.raw),
                  request_.transitions.ready_to_receive.attributes.dest_qp_num},
                 {own.nonce, std::to_array(request_.local_gid.raw), channel.qp()->qp_num}};
  const cm::PrivateData hello(wire::bytes_of(own));
  services_.cm.send(cm::Accept{request_.leg, {channel.qp()->qp_num, {}, hello}});
}

void HostLink::on(const cm::Event& event) {
  if (std::holds_alternative<cm::Disconnected>(event) ||
      std::holds_alternative<cm::Rejected>(event)) {
    abort({disconnect_reason(host_.side)});
  } else if (const auto* failed = std::get_if<cm::Failed>(&event)) {
    abort({control::failure_of(host_.side), failed->failure.text.str()});
  }
}

void HostLink::read_channel() {
  if (!channel_) return;
  for (const wire::Message& message : channel_->receive()) {
    if (state() >= State::closing) break;
    if (const auto* proof = std::get_if<wire::Authenticate>(&message); proof && !was_accepted()) {
      on(*proof);
    } else if (!was_accepted()) {
      refuse("a link must begin with the proof of its key");
    } else if (std::holds_alternative<wire::Ping>(message)) {
      send(message);
    } else if (std::holds_alternative<wire::TotalsQuery>(message)) {
      send_totals();
    } else {
      tables_.on(*this, message);
    }
  }
  if (!channel_) return;
  if (!channel_->failure().empty()) {
    abort({control::failure_of(host_.side), "its link failed: " + channel_->failure()});
  } else if (state() == State::closing && channel_->is_idle()) {
    release();
  }
}

void HostLink::on(const wire::Authenticate& proof) {
  introduction_ = proof;
  job_ = proof.job.str();
  for (const KeyFile& file : settings_of(settings()).keys) {
    const bool derives = proof.has_job_key != 0;
    if (derives && (!wire::Key::is_job_name(job_) || !file.key.job_name().empty())) continue;
    const wire::Key key = derives ? file.key.for_job(job_) : file.key;
    if (!key.is_proved_by(proof.proof, wire::Prover::host, transcript_.bytes())) continue;
    if (job_.empty()) job_ = std::filesystem::path(file.path).stem();
    return on_authenticated(key);
  }
  const CloseReason why{Reason::denied,
                        "the host's key is not among the route's key_file, or something stands "
                        "between host and relay"};
  send(wire::LinkRefused{text_for(why)});
  close(why);
}

void HostLink::on_authenticated(const wire::Key& key) {
  host_.job = key.job();
  for (const wire::Subnet& subnet : subnets_on(opposite(host_.side), settings())) {
    transcript_.add(wire::FarSubnet{subnet});
    send(wire::FarSubnet{subnet});
  }
  wire::LinkInfo info{.name = host_.name,
                      .max_message_size = settings_of(settings()).max_message_size,
                      .tunnel = tunnel_};
  transcript_.add(info);
  info.proof = key.prove(wire::Prover::relay, transcript_.bytes());
  send(info);
  enter(State::open);
  trace("link open");
  tables_.hosts.add(*this);
  next_ping_ = now() + settings().keepalive.value_or(os::Duration());
  watch();
}

control::ProcessTraffic HostLink::open_traffic() const {
  control::ProcessTraffic traffic;
  for (const LinkedSession* user : users_) traffic += user->traffic_of(host_.side);
  return traffic;
}

void HostLink::send_totals() {
  const control::ProcessTraffic all = open_traffic() += closed_traffic_;
  send(wire::Totals{all.pairs, all.flows, all.bytes_in, all.bytes_out});
}

std::optional<control::ProcessStatus> HostLink::process_status() const {
  if (state() != State::open && state() != State::draining) return std::nullopt;
  const control::ProcessTraffic open = open_traffic();
  control::ProcessStatus process{.id = id_,
                                 .route = route_name(),
                                 .job = job_,
                                 .host = introduction_.host.str(),
                                 .address = host_.address.host(),
                                 .pid = introduction_.pid,
                                 .program = introduction_.program.str(),
                                 .state = state() == State::draining ? "retiring"
                                          : is_drained_              ? "draining"
                                                                     : "linked",
                                 .traffic = closed_traffic_};
  process.traffic.pairs = process.traffic.flows = 0;
  process.traffic += open;
  return process;
}

void HostLink::watch() {
  timer_.after(watch_interval, [this] { watch(); });
  if (state() < State::closing) tables_.pairs.expire_offers(*this);
  // Only one ping is outstanding at a time. A stopped process leaves pings unread, and more would
  // show nothing new.
  if (const auto interval = settings().keepalive; interval && now() >= next_ping_) {
    next_ping_ = now() + *interval;
    if (channel_ && channel_->is_idle()) send(wire::Ping());
  }
  if (route().removed || current_settings() != settings()) {
    retire({Reason::stopped, "a reload changed its route"}, /*expects_new_link=*/true);
  } else if (is_superseded_) {
    retire({Reason::stopped, "a new engine has taken over"}, /*expects_new_link=*/true);
  } else if (state() == State::open) {
    follow_drain();
  }
}

/// A job may connect a QP at any time, so during a drain a link stays until its process ends. An
/// idle one closes sooner only if every process of its job has another relay.
void HostLink::follow_drain() {
  const bool is_drained = services_.memory.admission.is_drained(route(), client_host());
  if (std::exchange(is_drained_, is_drained) != is_drained) send(wire::Draining{is_drained});
  if (is_drained && users_.empty() && !tables_.hosts.is_needed_by(host_.job)) {
    retire({Reason::drained}, /*expects_new_link=*/false);
  }
}

void HostLink::hand_over() {
  is_superseded_ = true;
  if (state() == State::open) watch();
}

void HostLink::retire(CloseReason reason, bool expects_new_link) {
  if (state() != State::open) return;
  enter(State::draining);
  note(std::move(reason));
  send(wire::Retiring{expects_new_link});
  if (expects_new_link) tables_.hosts.expect_replacements(now());
  tables_.retire(*this);
  if (users_.empty()) close(close_reason());
}

void HostLink::end(CloseReason reason) {
  if (state() <= State::connecting) return abort(std::move(reason));
  retire(reason, /*expects_new_link=*/false);
  for_each_user(users_, [&](LinkedSession& user) { user.end(reason); });
}

void HostLink::add_user(LinkedSession& user) {
  if (users_.insert(&user).second && user.is_pair()) ++pair_count_;
}

void HostLink::remove_user(LinkedSession& user) {
  if (users_.erase(&user) != 0) {
    closed_traffic_ += user.traffic_of(host_.side);
    if (user.is_pair()) --pair_count_;
  }
  // The link closes in a later turn, since the caller may be iterating over the route's tables.
  if (users_.empty() && state() == State::draining) {
    timer_.at(now(), [this] { users_.empty() ? close(close_reason()) : watch(); });
  }
}

void HostLink::refuse(std::string why) {
  const CloseReason reason{Reason::protocol_error, std::move(why)};
  send(wire::LinkRefused{text_for(reason)});
  close(reason);
}

void HostLink::close(CloseReason reason) {
  if (state() >= State::closing) return;
  if (was_accepted()) send_totals();
  enter(State::closing);
  note(std::move(reason));
  leave_tables(close_reason());
  const bool is_done = channel_ && channel_->is_idle();
  timer_.after(is_done ? os::Duration() : last_message_timeout, [this] { release(); });
}

void HostLink::leave_tables(const CloseReason& reason) {
  tables_.forget(*this);
  while (!users_.empty()) users_.extract(users_.begin()).value()->on_link_lost(*this, reason);
  tables_.companions.forget(*this, reason);
}

void HostLink::abort(CloseReason reason) {
  // A link that is closing has its reason already, and only waits for its last messages to arrive.
  state() == State::closing ? release() : Session::abort(std::move(reason));
}

void HostLink::tear_down() {
  leave_tables(close_reason());
  if (channel_) services_.runtime.watches.remove(channel_->fd());
  channel_.reset();
  device_.reset();
  services_.cm.close_leg(
      request_.leg,
      rejection_for(close_reason(), close_reason().code == Reason::denied ? EACCES : 0));
  finish();
}

void HostLink::send(const wire::Message& message) {
  if (channel_) channel_->send(message);
}

std::optional<CloseReason> HostLink::start_session(control::Cost cost,
                                                   const control::Sessions::Maker& make) {
  return services_.sessions.start(ticket_.route, host_.address, cost, make,
                                  control::DuringDrain::admitted);
}

}  // namespace ibrelay::kinds::tunnel
