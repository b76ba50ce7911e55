#include "wire/keys.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <sys/random.h>

#include <span>
#include <stdexcept>
#include <system_error>

#include "ibrelay/descriptor.hpp"

namespace ibrelay::wire {
namespace {

Digest authenticate(const std::string& secret, char purpose, const Nonces& nonces) {
  hmac_sha256_ctx state{};
  hmac_sha256_set_key(&state, secret.size(), reinterpret_cast<const std::uint8_t*>(secret.data()));
  hmac_sha256_update(&state, 1, reinterpret_cast<const std::uint8_t*>(&purpose));
  hmac_sha256_update(&state, nonces.host.size(), nonces.host.data());
  hmac_sha256_update(&state, nonces.relay.size(), nonces.relay.data());
  Digest digest{};
  hmac_sha256_digest(&state, digest.size(), digest.data());
  return digest;
}

std::string_view without_editors_marks(std::string_view text) {
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  constexpr std::string_view blanks = " \t\r\n";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

}  // namespace

Key Key::read(const std::string& path) {
  const auto complaint = [&](std::string_view text) {
    return std::runtime_error(fmt::format("the key file {} {}", path, text));
  };
  // Opening a pipe that nobody writes to must not hang.
  const int opened = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  const Descriptor file = opened < 0 ? Descriptor() : Descriptor(opened, "open");
  std::string text(longest + 1, '\0');
  const ssize_t length = file ? ::read(file.get(), text.data(), text.size()) : -1;
  if (length < 0) throw complaint("cannot be read: " + std::generic_category().message(errno));
  text.resize(static_cast<std::size_t>(length));

  const std::string_view secret = without_editors_marks(text);
  if (secret.size() < shortest || text.size() > longest) {
    throw complaint(
        fmt::format("must hold from {} to {} bytes; make one with: head -c 32 "
                    "/dev/urandom | base64",
                    shortest, longest));
  }
  return Key(std::string(secret));
}

Digest Key::prove(Prover prover, const Nonces& nonces) const {
  return authenticate(secret_, prover == Prover::host ? 'h' : 'r', nonces);
}

bool Key::is_proved_by(const Digest& proof, Prover prover, const Nonces& nonces) const {
  return memeql_sec(proof.data(), prove(prover, nonces).data(), proof.size()) != 0;
}

Digest Key::job() const { return authenticate(secret_, 'j', {}); }

void fill_randomly(void* bytes, std::size_t size) {
  if (getrandom(bytes, size, 0) != static_cast<ssize_t>(size)) throw Error("getrandom", errno);
}

}  // namespace ibrelay::wire
