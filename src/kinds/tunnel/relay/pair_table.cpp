#include "kinds/tunnel/relay/pair_table.hpp"

#include "kinds/tunnel/relay/call.hpp"
#include "kinds/tunnel/relay/call_table.hpp"
#include "kinds/tunnel/relay/host_table.hpp"
#include "kinds/tunnel/relay/pair.hpp"

namespace ibrelay::kinds::tunnel {
namespace {

constexpr auto offer_lifetime = std::chrono::seconds(10);
/// A pair's queues are most of its memory, and a process with many peers spreads its requests over
/// them. So only this many of its pairs get the whole window, and the rest get the short one.
constexpr std::size_t pairs_with_whole_window = 16;
constexpr std::uint32_t short_window = 16;

bool is_valid_offer(const wire::Offer& offer) {
  constexpr std::uint8_t highest_service_level = 15;
  return std::max(offer.qp_number, offer.receive_psn) <= wire::number_mask &&
         offer.flow_label <= wire::flow_label_mask && offer.depth != 0 &&
         offer.service_level <= highest_service_level;
}

}  // namespace

void PairTable::on(HostLink& link, wire::Offer offer) {
  if (!is_valid_offer(offer) || entries_.find(link, offer.id) != nullptr) {
    return link.refuse("the host made a malformed offer");
  }
  const auto decline = [&](std::string_view why) {
    link.send(wire::OfferRejected{offer.id, wire::Text(why)});
  };
  if (entries_.of(link).size() == most_entries_per_link) return decline("it has too many QPs");
  if (offer.call == 0 && !link.takes_new_work()) return decline("the relay is stepping aside");
  if (offer.call == 0) {
    const std::optional<wire::PortName> port = hosts_.far_port_with(link, offer.peer.port);
    if (!port) link.send(wire::PeerUnknown{offer.id});
    // A virtual LID is a port's only name, which no host may claim for its own.
    if (port && !link.host().has_virtual_subnet) offer.peer.port = *port;
  }
  const std::optional<MatchKey> key = key_for(link, offer);
  if (!key) return decline("its rdma_cm connection is over");

  const MatchKey mirror{key->job, key->is_call, key->peer, key->own};
  const auto [first, last] = waiting_.equal_range(mirror);
  if (first != last && first->second.first->host().side != link.host().side) {
    return join(link, offer, first);
  }
  entries_.of(link)[offer.id] = {offer, nullptr, waiting_.emplace(*key, std::pair(&link, offer.id)),
                                 link.now() + offer_lifetime};
}

std::optional<PairTable::MatchKey> PairTable::key_for(const HostLink& link,
                                                      const wire::Offer& offer) const {
  const HostLink::Identity& host = link.host();
  if (offer.call == 0) return MatchKey{host.job, false, {host.name, offer.qp_number}, offer.peer};
  const Call* call = calls_.find(offer.call);
  const HostLink* other = call != nullptr ? call->peer_of(link) : nullptr;
  if (other == nullptr) return std::nullopt;
  return MatchKey{host.job, true, {host.name, offer.call}, {other->host().name, offer.call}};
}

void PairTable::join(HostLink& link, const wire::Offer& offer, Waiting::iterator other) {
  worker::PerSide<HostLink*> links{};
  worker::PerSide<wire::Offer> offers;
  const auto [other_link, other_id] = other->second;
  links[link.host().side] = &link;
  links[other_link->host().side] = other_link;
  offers[link.host().side] = offer;
  offers[other_link->host().side] = entries_.find(*other_link, other_id)->offer;
  const worker::Side earlier = other_link->host().side;
  drop(*other_link, other_id);
  for (const worker::Side side : worker::both_sides) {
    if (links[side]->pair_count() < pairs_with_whole_window) continue;
    offers[side].depth = std::min(offers[side].depth, short_window);
  }

  const auto make = [&](const control::SessionOrigin& origin, control::Ticket ticket) {
    auto pair = std::make_unique<Pair>(origin, std::move(ticket), links, offers, earlier);
    for (const worker::Side side : worker::both_sides) {
      entries_.of(*links[side])[offers[side].id] = {offers[side], pair.get()};
    }
    return pair;
  };
  // The link's settings may be older than the route's, which a session starts with.
  const control::Cost cost = Pair::cost(offers, link.current_settings());
  if (const std::optional<control::CloseReason> refusal = link.start_session(cost, make)) {
    for (const worker::Side side : worker::both_sides) {
      links[side]->send(wire::OfferRejected{offers[side].id, text_for(*refusal)});
    }
  }
}

std::optional<PairTable::Candidate> PairTable::find_competitor(const HostLink::Identity& host,
                                                               const wire::Offer& offer) {
  if (offer.call != 0) return std::nullopt;
  const auto [first, last] =
      waiting_.equal_range({host.job, false, {host.name, offer.qp_number}, offer.peer});
  for (auto each = first; each != last; ++each) {
    const auto [link, id] = each->second;
    if (link->host().side == host.side) return Candidate(link, entries_.find(*link, id)->offer);
  }
  return std::nullopt;
}

void PairTable::assign(const HostLink& link, std::uint32_t id, Pair& pair) {
  Entry& entry = *entries_.find(link, id);
  waiting_.erase(entry.place);
  entry.pair = &pair;
}

void PairTable::expire_offers(HostLink& link) {
  std::vector<std::uint32_t> expired;
  const os::TimePoint now = link.now();
  for (const auto& [id, entry] : entries_.of(link)) {
    if (entry.pair == nullptr && entry.expiry <= now) expired.push_back(id);
  }
  for (const std::uint32_t id : expired) on(link, wire::CancelOffer{id});
}

void PairTable::on(HostLink& link, const wire::CancelOffer& cancel) {
  const Entry* entry = entries_.find(link, cancel.id);
  if (entry == nullptr || entry->pair != nullptr) return;
  drop(link, cancel.id);
  link.send(wire::OfferRejected{cancel.id});
}

Pair* PairTable::find(const HostLink& link, std::uint32_t id) {
  const Entry* entry = entries_.find(link, id);
  return entry != nullptr ? entry->pair : nullptr;
}

void PairTable::on(HostLink& link, const wire::ProofTarget& target) {
  if (Pair* const pair = find(link, target.id)) pair->on_proof_target(link.host().side, target);
}

void PairTable::on(HostLink& link, const wire::ChallengeResponse& ready) {
  Pair* const pair = find(link, ready.id);
  if (pair != nullptr && !pair->accept_proof(link.host().side, ready.secret)) {
    link.refuse("the host offered a QP that it does not control");
  }
}

void PairTable::on(HostLink& link, const wire::CloseQp& closed) {
  const Entry* entry = entries_.find(link, closed.id);
  if (entry == nullptr) return;
  if (entry->pair == nullptr) return drop(link, closed.id);
  entry->pair->on_qp_closed(link.host().side, closed.wants_answers != 0);
}

void PairTable::retire(HostLink& link) {
  for (const auto& [id, entry] : ByLink<Entry>::Entries(entries_.of(link))) {
    if (entry.offer.call == 0) on(link, wire::CancelOffer{id});
  }
}

void PairTable::forget(const HostLink& link) {
  for (const auto& [id, entry] : entries_.of(link)) {
    if (entry.pair == nullptr) waiting_.erase(entry.place);
  }
  entries_.forget(link);
}

void PairTable::drop(const HostLink& link, std::uint32_t id) {
  waiting_.erase(entries_.find(link, id)->place);
  remove(link, id);
}

}  // namespace ibrelay::kinds::tunnel
