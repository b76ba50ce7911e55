#pragma once

#include <sys/socket.h>

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ibrelay {

/// An rdma_cm address and port. It holds no pointer, so it can be copied as bytes.
class Address {
 public:
  /// No address: family() is AF_UNSPEC.
  Address() = default;
  explicit Address(const sockaddr* address);

  /// Reads a numeric host such as "192.0.2.1" or "fe80::1%ib0". It never looks up a name.
  /// "gid:fe80::2:c903:1:1" is a native InfiniBand address, and "/0x8001" after it a partition.
  static std::optional<Address> from_numeric(std::string_view host, std::uint16_t port);
  /// Looks up a name or a numeric host. It may block, and throws Error if there is no answer.
  static std::vector<Address> resolve(std::string_view host, std::uint16_t port);

  [[nodiscard]] int family() const noexcept { return storage_.ss_family; }
  [[nodiscard]] std::uint16_t port() const noexcept;
  [[nodiscard]] Address with_port(std::uint16_t port) const noexcept;
  /// The host part in network order: 4 or 16 bytes.
  [[nodiscard]] std::span<const std::uint8_t> host_bytes() const noexcept;
  [[nodiscard]] bool is_wildcard() const noexcept;
  [[nodiscard]] bool is_multicast() const noexcept;

  // Partitions and port spaces matter only to native addresses. An IP address is in the default
  // partition, 0xffff.
  [[nodiscard]] std::uint16_t partition_key() const noexcept;
  [[nodiscard]] Address with_partition_of(const Address& other) const noexcept;
  /// A native address's service id includes its rdma_port_space, which is RDMA_PS_TCP by default.
  /// This returns a copy in another one.
  [[nodiscard]] Address in_port_space(unsigned port_space) const noexcept;

  /// "192.0.2.1" or "2001:db8::1".
  [[nodiscard]] std::string host() const;
  /// "192.0.2.1:7471" or "[2001:db8::1]:7471".
  [[nodiscard]] std::string to_string() const;

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }
  [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage_); }

  std::strong_ordering operator<=>(const Address& other) const noexcept;
  bool operator==(const Address& other) const noexcept { return std::is_eq(*this <=> other); }

 private:
  sockaddr_storage storage_{};
};

}  // namespace ibrelay
