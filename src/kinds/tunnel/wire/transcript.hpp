#pragma once

#include <vector>

#include "kinds/tunnel/wire/messages.hpp"

namespace ibrelay::wire {

/// The bytes that both proofs of a link authenticate. Each end fills them in from its own view of
/// the connection, so a proof that a third party forwards from another connection does not verify.
class Transcript {
 public:
  struct End {
    Nonce nonce{};
    Ip gid{};
    std::uint32_t qp_number = 0;
  };

  Transcript() = default;
  Transcript(const End& host, const End& relay) {
    append(host);
    append(relay);
  }

  // The relay's proof also covers all that it tells the host before the link is up.
  void add(const FarSubnet& subnet) { append(subnet); }
  void add(LinkInfo link_info) {
    link_info.proof = {};
    append(link_info);
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  template <typename Data>
  void append(const Data& data) {
    std::ranges::copy(bytes_of(data), std::back_inserter(bytes_));
  }

  std::vector<std::byte> bytes_;
};

}  // namespace ibrelay::wire
