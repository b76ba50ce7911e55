#pragma once

#include <set>

#include "kinds/tunnel/relay/by_link.hpp"

namespace ibrelay::kinds::tunnel {

class Call;

/// Matches rdma_cm connect requests with the Dial that says where each is to go. Either of the two
/// may come first.
class CallTable {
 public:
  CallTable();

  void on(HostLink& link, const wire::ConnectTarget& dial);
  void on(HostLink& link, const wire::CancelConnect& undial);
  void on(HostLink& link, const wire::CallerQuery& question);
  void add(const HostLink& link);
  void retire(const HostLink& link);
  void forget(const HostLink& link);

  /// Returns the call's number.
  std::uint32_t add(Call& call);
  /// Passes a call its Dial, now or when that comes.
  void await_dial(Call& call, const Address& caller);
  void remove(std::uint32_t number, const Address& caller);
  [[nodiscard]] Call* find(std::uint32_t number) const;
  /// Whether a process of this job on this host could answer a call.
  [[nodiscard]] bool has_link(const wire::Digest& job, const Address& host) const;

  // A call's end is passed on only when its QPs have been parted. Zero is no call.
  void add_pair(std::uint32_t number) { paired_.insert(number); }
  void remove_pair(std::uint32_t number);
  [[nodiscard]] bool has_pair(std::uint32_t number) const { return paired_.contains(number); }

 private:
  using Host = std::pair<wire::Digest, Address>;

  std::map<Host, std::set<const HostLink*>> hosts_;
  /// By the caller's address and port.
  std::map<Address, std::pair<HostLink*, wire::ConnectTarget>> dials_;
  std::map<Address, Call*> undialled_;
  std::map<std::uint32_t, Call*> calls_;
  std::multiset<std::uint32_t> paired_;
  std::uint32_t last_number_;
};

}  // namespace ibrelay::kinds::tunnel
