#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// The shared key of a job, which each end of a link proves to the other without sending it.
namespace ibrelay::wire {

using Nonce = std::array<std::uint8_t, 16>;
using Digest = std::array<std::uint8_t, 32>;

enum class Prover : std::uint8_t { host, relay };

class Key {
 public:
  static constexpr std::size_t shortest = 16;
  static constexpr std::size_t longest = 4096;
  static constexpr std::size_t longest_job_name = 64;

  /// Ignores the white space and byte order mark that editors add. Throws std::runtime_error.
  static Key read(const std::string& path);
  static Key generate();
  explicit Key(std::string secret) : secret_(std::move(secret)) {}

  /// Writes the key to a new file that only its owner can read. Throws std::runtime_error.
  void write(const std::string& path) const;
  /// Derives the key of one job. A relay that has this key derives the same from the job's name,
  /// so it needs no list of jobs. Throws std::runtime_error for a name that no job may have.
  [[nodiscard]] Key for_job(const std::string& name) const;
  static bool is_job_name(std::string_view name);
  /// Empty unless the key was derived for a job.
  [[nodiscard]] const std::string& job_name() const { return job_name_; }

  /// HMAC-SHA256 of the prover's role and a link's Transcript.
  [[nodiscard]] Digest prove(Prover prover, std::span<const std::byte> transcript) const;
  [[nodiscard]] bool is_proved_by(const Digest& proof, Prover prover,
                                  std::span<const std::byte> transcript) const;
  /// Identifies the job that uses this key, without revealing the key.
  [[nodiscard]] Digest job() const;

  bool operator==(const Key&) const = default;

 private:
  std::string secret_;
  std::string job_name_;
};

}  // namespace ibrelay::wire
