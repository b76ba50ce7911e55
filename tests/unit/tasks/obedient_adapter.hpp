#pragma once

#include <cstring>

#include "support/staged_rig.hpp"

namespace ibrelay::worker::testing {

/// A request that spells out the adapter's verdict on it.
struct Call {
  protocols::Request verdict;
  std::array<protocols::Region, 4> regions{};
};

/// A reply that does the same.
struct Answer {
  protocols::Reply verdict;
  std::array<std::uint32_t, 4> push_lengths{};
  const char* late_fault = nullptr;
  std::array<std::uint32_t, 2> abandons{};
};

/// An adapter that checks nothing and believes its peers, so that only the connection's own guards
/// stand between them and memory.
class ObedientAdapter final : public protocols::Adapter {
 public:
  const char* on_accept(protocols::Bytes /*private_data*/) override { return nullptr; }

  protocols::Request on_request(protocols::Bytes message,
                                std::span<protocols::Region> regions) override {
    const auto call = read<Call>(message);
    std::copy_n(call.regions.begin(), regions.size(), regions.begin());
    return call.verdict;
  }

  void rewrite(protocols::Bytes message, std::span<const protocols::Region> staged) override {
    auto call = read<Call>(message);
    std::ranges::copy(staged, call.regions.begin());
    std::memcpy(message.data(), &call, sizeof(call));
  }

  protocols::Reply on_reply(protocols::Bytes message) override {
    return read<Answer>(message).verdict;
  }

  const char* finish(protocols::Bytes message, const protocols::Pending& pending,
                     protocols::AdapterEvents& events) override {
    const auto answer = read<Answer>(message);
    for (const std::uint32_t id : answer.abandons) {
      if (id != 0) events.abandon(id);
    }
    std::copy_n(answer.push_lengths.begin(), pending.push_lengths.size(),
                pending.push_lengths.begin());
    return answer.late_fault;
  }

  template <typename Message>
  static Message read(std::span<const std::byte> bytes) {
    Message message;
    std::memcpy(&message, bytes.data(), sizeof(message));
    return message;
  }
};

}  // namespace ibrelay::worker::testing
