#include "kinds/tunnel/pair.hpp"

#include <fmt/core.h>

#include "control/session/qp_states.hpp"
#include "kinds/tunnel/call.hpp"
#include "kinds/tunnel/exchange.hpp"

namespace ibrelay::kinds::tunnel {

using control::Ending;
using control::Reason;
using datapath::Side;
using datapath::Step;

namespace {

/// A program may leave the moment that it has a message. The relay waits this long for the
/// acknowledgements on their way, so that the sender's completions are successes.
constexpr auto departure_patience = std::chrono::seconds(2);

}  // namespace

datapath::TunnelCircuit::Shape Pair::shape_for(const Offers& offers, const config::Route& route) {
  return {
      {std::min(offers.client.depth, route.window), std::min(offers.server.depth, route.window)},
      {offers.client.slot_size, offers.server.slot_size},
      settings_of(route).staging_size,
      settings_of(route).max_message_size};
}

Pair::Pair(Origin origin, control::Ticket ticket, datapath::PerSide<Link*> links,
           const Offers& offers)
    : LinkedSession(origin, std::move(ticket)),
      offers_(offers),
      psn_(wire::random_value<std::uint32_t>() & wire::number_mask),
      loans_(services_, ticket_, circuit_, [this](Ending why) { abort(std::move(why)); }) {
  for (const Side side : datapath::both_sides) hold(*links[side]);
  exchange_.calls.add_pair(offers_.client.call);
}

void Pair::begin() {
  const auto out_of_resources = [this](const Error& error) {
    abort({Reason::out_of_resources, error.what()});
  };
  try {
    auto circuit = std::make_unique<datapath::TunnelCircuit>(
        id_,
        open_ends({wire::to_init(hosts_.client.path, 0), wire::to_init(hosts_.server.path, 0)}),
        shape_for(offers_, settings()));
    tunnel_ = circuit.get();
    circuit_.build(
        std::move(circuit), [this] { connect_qps(); }, out_of_resources);
  } catch (const Error& error) {
    out_of_resources(error);
  }
}

wire::Path Pair::path_to(Side side) const {
  wire::Path path =
      hosts_[side].path.in_class(offers_[side].traffic_class, offers_[side].service_level);
  control::apply_service_class(path.address, settings());
  return path;
}

/// At least one, so that a QP which serves no reads refuses them itself.
std::uint8_t Pair::reads_towards(Side side, std::uint8_t served) const {
  const int most = tunnel_->end(side).device->limits.max_qp_init_rd_atom;
  return static_cast<std::uint8_t>(std::max(1, std::min<int>(served, most)));
}

void Pair::connect_qps() {
  const std::uint8_t rnr_timer = control::rnr_timer_code(settings().rnr_delay);
  try {
    for (const Side side : datapath::both_sides) {
      const wire::Offer& offer = offers_[side];
      wire::apply(tunnel_->qp(side).get(),
                  {wire::to_receive(path_to(side), offer.qp_number, psn_, 0, rnr_timer)});
      wire::apply(tunnel_->companion(side).get(),
                  {wire::to_receive(path_to(side), offer.companion, psn_, 0, rnr_timer),
                   wire::to_send(psn_, reads_towards(side, offer.companion_reads),
                                 {.timeout = control::ack_timeout_code(settings())})});
    }
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  state_ = State::joined;
  ++ticket_.route->accepted;
  if (services_.shares.paces(route())) apply_shares();
  trace("QPs joined");
  for (const Side side : datapath::both_sides) {
    tell(side, wire::Joined{offers_[side].id, tunnel_->qp(side)->qp_num,
                            tunnel_->companion(side)->qp_num, psn_});
  }
}

void Pair::apply_shares() {
  if (state_ != State::joined) return;
  services_.shares.apply(*tunnel_, route(), client_host());
  rnr_tuner_.start();
}

void Pair::on_ready(Side side) {
  if (state_ != State::joined) return;
  from_[opposite(side)].target_is_ready = true;
  open_if_ready(opposite(side));
}

void Pair::on_sending(Side side, const wire::Sending& sending) {
  if (state_ != State::joined || from_[side].sending) return;
  const std::uint32_t call = offers_[side].call;
  // As on a direct connection, the sequence number is a secret of the two programs.
  if (call == 0 && sending.psn != offers_[opposite(side)].receive_psn) {
    services_.journal.warning("a QP's sq_psn is not its peer's rq_psn, so it cannot send",
                              {{"id", id_}, {"host", hosts_[side].address.host()}});
    return tell_end(side, IBV_WC_SUCCESS);
  }
  wire::Sending& kept = from_[side].sending.emplace(sending);
  if (const Call* found = exchange_.calls.find(call)) found->correct(kept, side);
  open_if_ready(side);
}

void Pair::open_if_ready(Side from) {
  Direction& direction = from_[from];
  if (direction.is_open || !direction.sending || !direction.target_is_ready) return;
  const wire::Sending& sending = *direction.sending;
  const Side to = opposite(from);
  try {
    wire::apply(tunnel_->qp(to).get(),
                {wire::to_send(psn_, reads_towards(to, offers_[to].reads),
                               {sending.timeout, sending.retries, sending.rnr_retries})});
  } catch (const Error& error) {
    return abort({Reason::out_of_resources, error.what()});
  }
  direction.is_open = true;
  circuit_.order(Step::open, from);
}

void Pair::on_other(const datapath::Event& event) {
  if (state_ == State::over) return;
  if (const auto* stop = std::get_if<datapath::LaneStopped>(&event)) {
    on_stop(*stop);
  } else if (const auto* wish = std::get_if<datapath::WantsLoan>(&event)) {
    loans_.lend(*tunnel_, client_host(), *wish);
  } else if (const auto* returned = std::get_if<datapath::LoanReturned>(&event)) {
    loans_.take_back(*tunnel_, returned->from);
  }
}

void Pair::on_stop(const datapath::LaneStopped& stop) {
  from_[stop.from].has_stopped = true;
  if (stop.status != IBV_WC_SUCCESS) {
    tell_end(stop.from, stop.status);
    const Side to = opposite(stop.from);
    const std::string detail =
        fmt::format("a request from {} failed: {}", hosts_[stop.from].address.host(),
                    ibv_wc_status_str(stop.status));
    const Reason silence = to == Side::client ? Reason::client_silent : Reason::server_silent;
    // Once a program has left, a request to it is bound to fail.
    if (state_ == State::joined) {
      const bool unanswered = stop.at_far_end && stop.status == IBV_WC_RETRY_EXC_ERR;
      wind_down({unanswered ? silence : control::failure_of(stop.from), detail},
                departure_patience);
    }
  }
  if (from_.client.has_stopped && from_.server.has_stopped) abort(noted_ending());
}

void Pair::on_fault(Side side, Ending ending) {
  if (state_ == State::building) return abort(std::move(ending));
  if (state_ == State::joined) wind_down(std::move(ending), departure_patience);
  if (state_ != State::over) on_stop({side, IBV_WC_SUCCESS, /*at_far_end=*/false});
}

void Pair::lose_host(Side /*side*/, const Ending& ending) { wind_down(ending, departure_patience); }

void Pair::end(Ending ending) { wind_down(std::move(ending), settings().close_timeout); }

/// Finishes the requests that the relay has received, and begins no others.
void Pair::wind_down(Ending ending, os::Duration patience) {
  if (state_ == State::over) return;
  if (!from_.client.is_open && !from_.server.is_open) return abort(std::move(ending));
  if (std::exchange(state_, State::winding_down) == State::joined) {
    note(std::move(ending));
    circuit_.order(Step::wind_down);
  }
  deadline_ = std::min(deadline_, now() + patience);
  timer_.at(deadline_, [this] { abort(noted_ending()); });
}

void Pair::tell_end(Side side, ibv_wc_status status) {
  if (std::exchange(from_[side].sender_was_told, true)) return;
  const auto completed = static_cast<std::uint32_t>(tunnel_->traffic(side).confirmed.get());
  tell(side, wire::Ended{offers_[side].id, completed, status});
}

void Pair::abort(Ending ending) {
  const State was = std::exchange(state_, State::over);
  if (was == State::over) return;
  note(std::move(ending));
  loans_.stop();
  for (const Side side : datapath::both_sides) {
    if (was != State::building) {
      tell_end(side, IBV_WC_SUCCESS);
    } else {
      const bool is_to_blame = !is_orderly(noted_ending().reason);
      tell(side,
           wire::Declined{offers_[side].id, is_to_blame ? text_for(noted_ending()) : wire::Text()});
    }
    if (links_[side] != nullptr) exchange_.pairs.remove(*links_[side], offers_[side].id);
  }
  if (was == State::building && !is_orderly(noted_ending().reason)) {
    count_rejection(legs_.client.peer, noted_ending());
  }
  let_go();
  exchange_.calls.remove_pair(offers_.client.call);
  finish(/*was_accepted=*/was != State::building);
}

std::string_view Pair::state_name() const {
  if (state_ == State::building) return "connecting";
  return state_ == State::joined ? "open" : "closing";
}

}  // namespace ibrelay::kinds::tunnel
