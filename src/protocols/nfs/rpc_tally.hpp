#pragma once

#include "protocols/adapter.hpp"

namespace ibrelay::protocols::nfs {

/// Reads RPC messages only to count them. What it cannot read counts as Operation::other, and is
/// never a fault.
class RpcTally {
 public:
  Tally of_call(Bytes call);
  /// Adds whether the call failed, and how much a read returned.
  void add_reply(Bytes reply, Tally& tally) const;

 private:
  /// That of the latest NFS call. A client does not mix versions on one connection.
  std::uint32_t version_ = 0;
};

}  // namespace ibrelay::protocols::nfs
