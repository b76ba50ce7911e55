#pragma once

#include "protocols/protocol.hpp"

namespace ibrelay::protocols::nvme_of {

/// Whether the route lets hosts use this subsystem. The usual discovery subsystem is always there.
bool is_offered(std::string_view subsystem, const Surroundings& surroundings);

/// An I/O queue, and what an admin queue has in common with one.
class Queue : public Adapter {
 public:
  Queue(Surroundings surroundings, std::uint16_t number, std::uint32_t max_length);

  const char* on_accept(Bytes private_data) final;
  Request on_request(Bytes message, std::span<Region> regions) override;
  void rewrite(Bytes message, std::span<const Region> staged) override;
  std::uint32_t inspect(Bytes message, std::span<const Bytes> staged, Notices& notices) override;
  std::uint32_t decline(Bytes message) final;
  Reply on_reply(Bytes message) override;
  const char* finish(Bytes message, const Pending& pending, Notices& notices) override;

 protected:
  [[nodiscard]] const Surroundings& surroundings() const { return surroundings_; }
  /// Whether the queue's Connect named the usual discovery subsystem.
  [[nodiscard]] bool discovers() const { return discovers_; }

 private:
  [[nodiscard]] const char* denial_of(const Identity& identity) const;
  std::uint32_t refuse(Bytes message, std::uint16_t status) const;

  std::uint32_t max_length_;
  std::uint16_t number_;
  /// The relay may have to refuse a Connect itself.
  bool judges_connects_;
  bool pair_open_ = false;
  bool has_sent_connect_ = false;
  bool discovers_ = false;
  Surroundings surroundings_;
};

}  // namespace ibrelay::protocols::nvme_of
