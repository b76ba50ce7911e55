#pragma once

#include "kinds/tunnel/relay/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class CallTable;
class HostTable;
class Pair;

/// Holds each host's offers, and joins two QPs when each has named the other.
class PairTable {
 public:
  /// An offer that waits, and its link.
  using Candidate = std::pair<HostLink*, wire::Offer>;

  PairTable(const HostTable& hosts, CallTable& calls) : hosts_(hosts), calls_(calls) {}

  void on(HostLink& link, wire::Offer offer);
  void on(HostLink& link, const wire::CancelOffer& cancel);
  void on(HostLink& link, const wire::ProofTarget& target);
  void on(HostLink& link, const wire::ChallengeResponse& ready);
  void on(HostLink& link, const wire::CloseQp& closed);
  /// Declines the offers that have waited too long. A host that still runs makes them again.
  void expire_offers(HostLink& link);
  void retire(HostLink& link);
  void forget(const HostLink& link);

  /// Null unless the offer has been given to a pair.
  Pair* find(const HostLink& link, std::uint32_t id);
  /// The earliest waiting offer of the same QP to the same peer as `offer`.
  [[nodiscard]] std::optional<Candidate> find_competitor(const HostLink::Identity& host,
                                                         const wire::Offer& offer);
  /// Gives a waiting offer to a pair.
  void assign(const HostLink& link, std::uint32_t id, Pair& pair);
  /// Removes an offer that its pair no longer needs.
  void remove(const HostLink& link, std::uint32_t id) { entries_.of(link).erase(id); }

 private:
  /// A QP and the one that it wants. For a call, both numbers are the call's.
  struct MatchKey {
    wire::Digest job;
    bool is_call;
    wire::QpName own;
    wire::QpName peer;

    auto operator<=>(const MatchKey&) const =
        default;  // NOLINT(modernize-use-nullptr): false alarm
  };
  /// Of two offers for one QP, the earlier is the first to be challenged.
  using Waiting = std::multimap<MatchKey, std::pair<HostLink*, std::uint32_t>>;
  struct Entry {
    wire::Offer offer;
    /// This is null while the offer waits, at `place`.
    Pair* pair = nullptr;
    Waiting::iterator place;
    os::TimePoint expiry;
  };

  [[nodiscard]] std::optional<MatchKey> key_for(const HostLink& link,
                                                const wire::Offer& offer) const;
  void join(HostLink& link, const wire::Offer& offer, Waiting::iterator other);
  void drop(const HostLink& link, std::uint32_t id);

  const HostTable& hosts_;
  CallTable& calls_;
  ByLink<Entry> entries_;
  Waiting waiting_;
};

}  // namespace ibrelay::kinds::tunnel
