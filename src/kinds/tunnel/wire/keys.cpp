#include "kinds/tunnel/wire/keys.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>

#include <span>
#include <stdexcept>
#include <system_error>

#include <algorithm>
#include "base/os/random.hpp"
#include "ibrelay/descriptor.hpp"

namespace ibrelay::wire {
namespace {

Digest authenticate(const std::string& secret, char purpose, std::span<const std::byte> text) {
  hmac_sha256_ctx state{};
  hmac_sha256_set_key(&state, secret.size(), reinterpret_cast<const std::uint8_t*>(secret.data()));
  hmac_sha256_update(&state, 1, reinterpret_cast<const std::uint8_t*>(&purpose));
  if (!text.empty()) {
    hmac_sha256_update(&state, text.size(), reinterpret_cast<const std::uint8_t*>(text.data()));
  }
  Digest digest{};
  hmac_sha256_digest(&state, digest.size(), digest.data());
  return digest;
}

std::string_view trim_key_text(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  constexpr std::string_view blanks = " \t\r\n";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string in_hexadecimal(const Digest& bytes) {
  std::string text;
  for (const std::uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

/// The file of a job's key is this word, the job's name, a space and the secret.
constexpr std::string_view job_key_prefix = "ibrelay-job ";

}  // namespace

Key Key::read(const std::string& path) {
  const auto error_for = [&](std::string_view text) {
    return std::runtime_error(fmt::format("the key file {} {}", path, text));
  };
  // O_NONBLOCK keeps open() from hanging if the path is a FIFO with no writer.
  const int opened = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const ibrelay::Descriptor file =
      opened < 0 ? ibrelay::Descriptor() : ibrelay::Descriptor(opened, "open");
  std::string text(longest + 1, '\0');
  const ssize_t length = file ? ::read(file.get(), text.data(), text.size()) : -1;
  if (length < 0) throw error_for("cannot be read: " + std::generic_category().message(errno));
  text.resize(static_cast<std::size_t>(length));

  const std::string_view secret = trim_key_text(text);
  if (secret.size() < shortest || text.size() > longest) {
    throw error_for(fmt::format(
        "must hold from {} to {} bytes; make a key with ibrelay keygen FILE", shortest, longest));
  }
  if (!secret.starts_with(job_key_prefix)) return Key(std::string(secret));
  const std::string_view rest = secret.substr(job_key_prefix.size());
  const std::string_view name = rest.substr(0, rest.find(' '));
  if (!is_job_name(name) || rest.size() != name.size() + 1 + 2 * sizeof(Digest)) {
    throw error_for("is a damaged key of a job; make it again with ibrelay keygen --job");
  }
  Key key{std::string(rest.substr(name.size() + 1))};
  key.job_name_ = name;
  return key;
}

Key Key::generate() { return Key(in_hexadecimal(os::random_value<Digest>())); }

bool Key::is_job_name(std::string_view name) {
  return !name.empty() && name.size() <= longest_job_name &&
         std::ranges::all_of(name, [](char letter) { return letter > ' ' && letter <= '~'; });
}

Key Key::for_job(const std::string& name) const {
  if (!is_job_name(name)) {
    throw std::runtime_error(fmt::format(
        "a job's name must have from 1 to {} ASCII letters, digits or signs, and no space",
        longest_job_name));
  }
  if (!job_name_.empty()) {
    throw std::runtime_error(
        fmt::format("that is the key of job {}; give one of the relay's own key files", job_name_));
  }
  Key key(in_hexadecimal(authenticate(secret_, 'd', std::as_bytes(std::span(name)))));
  key.job_name_ = name;
  return key;
}

void Key::write(const std::string& path) const {
  const std::string text =
      (job_name_.empty() ? "" : std::string(job_key_prefix) + job_name_ + ' ') + secret_ + '\n';
  const auto failure = [&](int code) {
    return std::runtime_error(fmt::format(
        "the key file {} {}", path,
        code == EEXIST ? "exists, and is never overwritten; use it, or give another name"
                       : "cannot be written: " + std::generic_category().message(code)));
  };
  const int opened = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (opened < 0) throw failure(errno);
  const ibrelay::Descriptor file(opened, "open");
  // A short write leaves errno unchanged, and is reported as a full disk.
  errno = ENOSPC;
  if (::write(opened, text.data(), text.size()) != std::ssize(text) || ::fsync(opened) != 0) {
    const int code = errno;
    ::unlink(path.c_str());
    throw failure(code);
  }
}

Digest Key::prove(Prover prover, std::span<const std::byte> transcript) const {
  return authenticate(secret_, prover == Prover::host ? 'h' : 'r', transcript);
}

bool Key::is_proved_by(const Digest& proof, Prover prover,
                       std::span<const std::byte> transcript) const {
  return memeql_sec(proof.data(), prove(prover, transcript).data(), proof.size()) != 0;
}

Digest Key::job() const { return authenticate(secret_, 'j', {}); }

}  // namespace ibrelay::wire
