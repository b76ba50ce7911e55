#pragma once

#include <set>

#include "kinds/tunnel/relay/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class Call;
class HostTable;

/// Matches rdma_cm connect requests with the ConnectTarget that says where each is to go. Either of
/// the two may come first.
class CallTable {
 public:
  explicit CallTable(const HostTable& hosts);

  void on(HostLink& link, const wire::ConnectTarget& message);
  void on(HostLink& link, const wire::CancelConnect& cancel);
  void on(HostLink& link, const wire::PeerQuery& query);
  void forget(const HostLink& link);

  /// Returns the call's number.
  std::uint32_t add(Call& call);
  /// Passes a call its ConnectTarget, now or when that comes.
  void await_target(Call& call, const Address& caller);
  void remove(std::uint32_t number, const Address& caller);
  [[nodiscard]] Call* find(std::uint32_t number) const;

  // A call's disconnect is passed on only once its pairs have closed. Pairs without a call use
  // zero.
  void add_pair(std::uint32_t number) { paired_.insert(number); }
  void remove_pair(std::uint32_t number);
  [[nodiscard]] bool has_pair(std::uint32_t number) const { return paired_.contains(number); }

 private:
  const HostTable& hosts_;
  /// These two are indexed by the caller's address and port.
  std::map<Address, std::pair<HostLink*, wire::ConnectTarget>> targets_;
  std::map<Address, Call*> awaiting_target_;
  std::map<std::uint32_t, Call*> calls_;
  std::multiset<std::uint32_t> paired_;
  std::uint32_t last_number_;
};

}  // namespace ibrelay::kinds::tunnel
