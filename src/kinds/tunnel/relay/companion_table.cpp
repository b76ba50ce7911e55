#include "kinds/tunnel/relay/companion_table.hpp"

#include <bit>

#include "kinds/tunnel/relay/pair.hpp"
#include "kinds/tunnel/relay/pair_table.hpp"

namespace ibrelay::kinds::tunnel {
namespace {

bool are_valid_retries(std::uint8_t timeout, std::uint8_t count) {
  constexpr std::uint8_t longest_timeout = 31;
  constexpr std::uint8_t most_retries = 7;
  return timeout <= longest_timeout && count <= most_retries;
}

bool is_valid_ring(const wire::DescriptorRing& ring) {
  return std::has_single_bit(ring.slot_count) && ring.slot_count <= wire::longest_ring &&
         ring.slot_size >= wire::smallest_slot && ring.slot_size <= wire::largest_slot &&
         ring.slot_size % alignof(wire::Descriptor) == 0;
}

}  // namespace

void CompanionTable::on(HostLink& link, const wire::OpenCompanion& request) {
  if (!are_valid_retries(request.timeout, request.retries) || request.reads == 0 ||
      request.qp_number > wire::number_mask || entries_.find(link, request.id) != nullptr) {
    return link.refuse("the host asked for a malformed companion");
  }
  Pair* const pair = pairs_.find(link, request.first_user);
  const std::optional<Companion::Template> from_pair =
      pair != nullptr ? pair->claim_template(link.host().side) : std::nullopt;
  if (!from_pair) return;
  const auto make = [&](const control::SessionOrigin& origin, control::Ticket ticket) {
    auto companion =
        std::make_unique<Companion>(origin, std::move(ticket), link, request, *from_pair);
    entries_.of(link)[request.id] = companion.get();
    return companion;
  };
  if (const auto refusal = link.start_session(Companion::cost(link.current_settings()), make)) {
    pair->note_refusal(link.host().side, *refusal);
  }
}

void CompanionTable::on(HostLink& link, const wire::CloseCompanion& closed) {
  if (Companion** const companion = entries_.find(link, closed.id)) {
    (*companion)->abort({disconnect_reason(link.host().side)});
  }
}

void CompanionTable::on(HostLink& link, const wire::ReadyToSend& sending) {
  if (!are_valid_retries(sending.timeout, std::max(sending.retries, sending.rnr_retries))) {
    return link.refuse("the host asked for retries that no QP has");
  }
  if (!is_valid_ring(sending.ring)) return link.refuse("the host described a malformed ring");
  Companion** const companion = entries_.find(link, sending.companion);
  if (Pair* const pair = pairs_.find(link, sending.id)) {
    pair->on_sending(link.host().side, sending, companion != nullptr ? *companion : nullptr);
  }
}

void CompanionTable::forget(const HostLink& link, const control::CloseReason& reason) {
  const ByLink<Companion*>::Entries lost = std::move(entries_.of(link));
  entries_.forget(link);
  for (const auto& [id, companion] : lost) companion->on_link_lost(reason);
}

}  // namespace ibrelay::kinds::tunnel
