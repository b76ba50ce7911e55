#include "kinds/sockets/port_lookup.hpp"

#include <fmt/format.h>

#include "base/os/random.hpp"
#include "base/os/socket.hpp"
#include "kinds/sockets/task/rpcbind.hpp"

namespace ibrelay::kinds::sockets {

PortLookup::PortLookup(control::Services& services, os::Descriptor socket, int type,
                       const RpcProgram& program, Done done)
    : watches_(services.runtime.watches),
      socket_(std::move(socket)),
      is_stream_(type == SOCK_STREAM),
      program_(program),
      done_(std::move(done)),
      xid_(os::random_value<std::uint32_t>()),
      retransmit_timer_(services.runtime.timers) {
  watches_.add(socket_.get(), [this] { read(); });
  send_call();
}

void PortLookup::send_call() {
  const std::string netid = std::string(is_stream_ ? "tcp" : "udp") +
                            (os::local_address(socket_).family() == AF_INET6 ? "6" : "");
  std::string call = call_header(xid_, rpcbind_program, rpcbind_getaddr) +
                     xdr_words({program_.number, program_.version}) + xdr_opaque(netid) +
                     xdr_opaque("") + xdr_opaque("");
  if (is_stream_) call = as_record(call);
  // The result is ignored, because a failed send shows up as a read error or as a timeout.
  send(socket_.get(), call.data(), call.size(), MSG_NOSIGNAL);
  if (!is_stream_) retransmit_timer_.after(std::chrono::seconds(1), [this] { send_call(); });
}

void PortLookup::read() {
  std::array<char, max_reply_size> bytes{};
  const ssize_t size = recv(socket_.get(), bytes.data(), bytes.size(), 0);
  if (size < 0 && errno == EAGAIN) return;
  if (size <= 0) {
    return finish(0, "its rpcbind did not answer: " +
                         std::generic_category().message(size < 0 ? errno : ECONNRESET));
  }
  std::string_view received(bytes.data(), static_cast<std::size_t>(size));
  if (is_stream_ && !records_.read(received)) return;
  const std::string_view reply = is_stream_ ? records_.message() : received;
  if (XdrReader(reply).word() != xid_) return;
  const std::uint16_t port = read_getaddr_reply(reply).value_or(Address()).port();
  finish(port, port != 0 ? "" : fmt::format("its rpcbind lists no {}; start it", program_.name));
}

void PortLookup::finish(std::uint16_t port, const std::string& failure) {
  std::exchange(done_, nullptr)(port, failure);
}

}  // namespace ibrelay::kinds::sockets
