#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

// The shared key of a job, which each end of a link proves to the other without sending it.
namespace ibrelay::wire {

using Nonce = std::array<std::uint8_t, 16>;
using Digest = std::array<std::uint8_t, 32>;

enum class Prover : std::uint8_t { host, relay };

class Key {
 public:
  static constexpr std::size_t shortest = 16;
  static constexpr std::size_t longest = 4096;

  /// Ignores the white space and byte order mark that editors add. Throws std::runtime_error.
  static Key read(const std::string& path);
  /// Writes a random key to a new file that only its owner can read. Throws std::runtime_error.
  static void generate(const std::string& path);
  explicit Key(std::string secret) : secret_(std::move(secret)) {}

  /// HMAC-SHA256 of the prover's role and a link's Transcript.
  [[nodiscard]] Digest prove(Prover prover, std::span<const std::byte> transcript) const;
  [[nodiscard]] bool is_proved_by(const Digest& proof, Prover prover,
                                  std::span<const std::byte> transcript) const;
  /// Identifies the job that uses this key, without revealing the key.
  [[nodiscard]] Digest job() const;

  bool operator==(const Key&) const = default;

 private:
  std::string secret_;
};

}  // namespace ibrelay::wire
