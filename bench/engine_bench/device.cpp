// The card reads every work request and writes every completion, but moves no payload.
#include <algorithm>
#include <deque>
#include <map>

#include "engine_bench/device.hpp"
#include "pretend_card/kernel.hpp"

namespace ibrelay::bench::device {
namespace {

using pretend_card::require;

struct Sends {
  pretend_card::SendRing ring;
  std::uint32_t key;
  Tally tally;
  Peer* peer = nullptr;
};

struct Receives {
  pretend_card::ReceiveRing ring;
  std::uint32_t key;
  std::uint32_t size = 0;
  std::uint32_t messages_a_turn = 0;
  Peer* peer = nullptr;
  /// Whose ring and key the peer's messages use.
  Receives* owner = nullptr;
  std::array<Sends*, 2> causes{};
  Tally tally;
};

/// What two threads write is kept apart.
template <typename Value>
struct alignas(64) CacheAligned {
  Value value;
};

/// The QPs of one device that one poller serves. They take turns.
struct RoundRobin {
  const ibv_context* device = nullptr;
  std::vector<Receives*> members;
  /// Those that had the last turn, and whose requests come next.
  std::vector<Receives*>::iterator served_from;
  std::vector<Receives*>::iterator served_to;
  const pretend_card::CompletionRing* served_cq = nullptr;
  /// Whether that turn's messages have been polled.
  bool is_due = false;
};

struct alignas(64) PollerQps {
  const void* poller = nullptr;
  std::vector<RoundRobin> groups;
};

struct Card {
  std::uint32_t batch = 1;
  bool interleave = false;
  bool has_peers = false;
  std::array<PollerQps, 2> pollers;
  std::map<ibv_cq*, CacheAligned<pretend_card::CompletionRing>> cqs;
  std::deque<CacheAligned<Sends>> all_sends;
  std::deque<CacheAligned<Receives>> all_receives;
  std::map<ibv_qp*, std::pair<Sends*, Receives*>> qps;
  Charges for_sends;
  /// How many of each send queue's requests `for_sends` includes.
  std::map<const Sends*, std::uint64_t> charged;
} card;

pretend_card::CompletionRing& completions_of(ibv_cq* cq) {
  const pretend_card::CompletionRing fresh(pretend_card::ring_of(cq));
  return card.cqs.insert({cq, {fresh}}).first->second.value;
}

std::pair<Sends*, Receives*> queues_of(ibv_qp* qp) {
  if (const auto found = card.qps.find(qp); found != card.qps.end()) return found->second;
  const mlx5dv_qp rings = pretend_card::rings_of(qp);
  const pretend_card::QpIdentity identity = pretend_card::identity_of(qp);
  card.all_sends.push_back(
      {{{rings, identity, completions_of(qp->send_cq), qp->qp_type}, qp->pd->handle}});
  card.all_receives.push_back({{{rings, identity, completions_of(qp->recv_cq)}, qp->pd->handle}});
  return card.qps[qp] = {&card.all_sends.back().value, &card.all_receives.back().value};
}

/// Gives the peer what it looks at, and no more.
[[gnu::always_inline]] inline void tell(Peer& peer, const pretend_card::SendEntry& entry) {
  ibv_sge buffer = entry.buffer;
  ibv_send_wr request;
  request.sg_list = &buffer;
  request.opcode = entry.remote != nullptr ? IBV_WR_RDMA_WRITE : IBV_WR_SEND;
  if (entry.remote != nullptr) {
    request.wr.rdma = {be64toh(entry.remote->raddr), be32toh(entry.remote->rkey)};
  }
  peer.hear(request);
}

template <bool has_peer>
[[gnu::always_inline]] inline void perform(Sends& sends) {
  Tally tally = sends.tally;
  sends.ring.read_recorded([&](
      const pretend_card::SendEntry& entry) __attribute__((always_inline)) {
    require(entry.buffer.lkey == sends.key || entry.buffer.lkey == 0, "a send has the wrong key");
    ++tally.requests;
    tally.bytes += entry.buffer.length;
    tally.address_sum += entry.buffer.addr;
    if (has_peer && sends.peer != nullptr) tell(*sends.peer, entry);
    if (entry.is_signalled()) sends.ring.complete(entry.position, entry.opcode);
  });
  sends.tally = tally;
}

template <bool has_peer>
[[gnu::always_inline]] inline void deliver(Receives& receives, std::uint32_t most) {
  std::uint64_t address_sum = 0;
  Receives& owner = has_peer ? *receives.owner : receives;
  const auto fill = [&, key = owner.key, size = receives.size](const ibv_sge& buffer) {
    require(buffer.lkey == key, "a receive has the wrong key");
    // NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carries addresses as integers
    auto* const message = reinterpret_cast<std::byte*>(buffer.addr);
    if (has_peer && !receives.peer->speak(message)) return std::optional<std::uint32_t>();
    address_sum += buffer.addr;
    return std::optional(size);
  };
  receives.tally.requests += owner.ring.deliver(std::min(most, receives.messages_a_turn), fill);
  receives.tally.address_sum += address_sum;
}

template <bool has_peers>
[[gnu::noinline]] void perform_more(Sends& sends) {
  perform<has_peers>(sends);
}

template <bool has_peers>
[[gnu::always_inline]] inline void perform_requests(const Receives& receives) {
  perform<has_peers>(*receives.causes[0]);
  if (receives.causes[1] != nullptr) perform_more<has_peers>(*receives.causes[1]);
}

template <bool has_peers>
[[gnu::noinline]] void deliver_batch(Receives& receives) {
  deliver<has_peers>(receives, card.batch);
}

template <bool has_peers>
[[gnu::always_inline]] inline void deliver_one(Receives& receives) {
  deliver<has_peers>(receives, 1);
}

template <bool has_peers>
void work_on(PollerQps& own) {
  // A batch must be taken before the next one comes, or the two would be polled as one.
  for (RoundRobin& group : own.groups) group.is_due = group.served_cq->unconsumed() == 0;
  for (const RoundRobin& group : own.groups) {
    for (auto member = group.served_from; member != group.served_to; ++member) {
      perform_requests<has_peers>(**member);
    }
  }
  for (RoundRobin& group : own.groups) {
    if (!group.is_due) continue;
    group.served_from =
        group.served_to == group.members.end() ? group.members.begin() : group.served_to;
    group.served_cq = &(*group.served_from)->owner->ring.completions();
    if (!card.interleave) {
      group.served_to = group.served_from + 1;
      card.batch == 1 ? deliver_one<has_peers>(**group.served_from)
                      : deliver_batch<has_peers>(**group.served_from);
      continue;
    }
    group.served_to = group.served_from +
                      std::min<std::ptrdiff_t>(card.batch, group.members.end() - group.served_from);
    for (auto member = group.served_from; member != group.served_to; ++member)
      deliver_one<has_peers>(**member);
  }
}

void charge_for_new_requests(const Sends& sends) {
  Charges& charges = card.for_sends;
  std::uint64_t& charged = card.charged[&sends];
  std::uint64_t seen = sends.tally.requests;
  bool follows_write = false;
  pretend_card::SendRing(sends.ring).read_recorded([&](const pretend_card::SendEntry& entry) {
    if (++seen <= charged) return;
    const bool is_send = entry.remote == nullptr;
    const bool has_response = entry.opcode == MLX5_OPCODE_RDMA_READ || entry.atomic != nullptr;
    ++charges.work_requests;
    charges.completions += entry.is_signalled();
    if (!is_send || !follows_write) charges.trips += has_response ? 2 : 1;
    follows_write = !is_send && !has_response;
  });
  charges.doorbells += std::exchange(charged, seen) != seen;
}

}  // namespace

Charges count_charges() {
  for (const auto& sends : card.all_sends) charge_for_new_requests(sends.value);
  std::uint64_t arrivals = 0;
  for (const auto& receives : card.all_receives) arrivals += receives.value.tally.requests;
  const auto [doorbells, requests, completions, trips] = card.for_sends;
  return {doorbells, requests + arrivals, completions + arrivals, trips + arrivals};
}

worker::PerSide<std::string> prepare(const Options& options) {
  pretend_card::install_devices();
  if (options.max_cqe) pretend_card::limit_cq_size(*options.max_cqe);
  card.batch = options.batch;
  card.interleave = options.interleave;
  return {pretend_card::first_name, pretend_card::second_name};
}

void feed(const Feed& feed) {
  const auto [sends, receives] = queues_of(feed.qp);
  receives->size = feed.size;
  receives->messages_a_turn = card.batch;
  ibv_qp* const arrives_on = feed.arrives_on != nullptr ? feed.arrives_on : feed.qp;
  receives->owner = queues_of(arrives_on).second;
  receives->peer = feed.peer;
  if (arrives_on == feed.qp) sends->peer = feed.peer;
  std::ranges::transform(feed.causes, receives->causes.begin(),
                         [](ibv_qp* qp) { return queues_of(qp).first; });

  const void* const first_poller = card.pollers[0].poller;
  PollerQps& own = card.pollers[first_poller != nullptr && first_poller != feed.poller];
  own.poller = feed.poller;
  auto group = std::ranges::find(own.groups, arrives_on->context, &RoundRobin::device);
  if (group == own.groups.end()) group = own.groups.insert(group, {.device = arrives_on->context});
  group->members.push_back(receives);
  group->served_from = group->served_to = group->members.begin();
  group->served_cq = &receives->owner->ring.completions();
  card.has_peers = feed.peer != nullptr;
}

void stop_feeding(ibv_qp* qp) { queues_of(qp).second->messages_a_turn = 0; }

void work(const void* poller) {
  PollerQps& own = card.pollers[card.pollers[0].poller != poller];
  card.has_peers ? work_on<true>(own) : work_on<false>(own);
}

Tally received_on(ibv_qp* qp) {
  const Receives& receives = *queues_of(qp).second;
  Tally tally = receives.tally;
  tally.bytes = tally.requests * receives.size;
  return tally;
}

Tally sent_on(ibv_qp* qp) { return queues_of(qp).first->tally; }

}  // namespace ibrelay::bench::device
