#pragma once

#include "protocols/adapter.hpp"

namespace ibrelay::protocols::nfs {

/// Classifies RPC calls and replies for the statistics. A message that it cannot parse counts as
/// Operation::other, and is never a fault.
class RpcStats {
 public:
  IoStats classify_call(Bytes call);
  /// Records whether the call failed, and how many bytes a read returned.
  void add_reply(Bytes reply, IoStats& io_stats) const;

 private:
  /// The NFS version of the latest call. A client does not mix versions on one connection.
  std::uint32_t version_ = 0;
};

}  // namespace ibrelay::protocols::nfs
