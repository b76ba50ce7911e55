// Usage: xrc_peer create|open DEVICE DOMAIN_FILE
//        xrc_peer send DEVICE HOST
//
// The library's XRC on InfiniBand. Two receiving processes share a domain: one creates the
// receiving pair, and the other opens it. The sender reaches both through one QP, and reaches the
// second again after the first has ended. Each receiver prints what it got.

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <thread>

#include "ibrelay/xrc.hpp"
#include "support/rendezvous.hpp"

namespace {

using namespace ibrelay;

constexpr std::uint16_t creator_port = 18700;
constexpr std::uint16_t opener_port = 18701;
/// Several packets long.
constexpr std::size_t message_size = 5000;

/// What the ends tell each other.
struct Numbers {
  std::uint32_t lid = 0;
  std::uint32_t qp = 0;
  std::uint32_t inbox = 0;
};

XrcPath path_to(const Numbers& peer) {
  return {{.dlid = static_cast<std::uint16_t>(peer.lid), .port_num = 1}, peer.qp};
}

struct Receiver {
  Receiver(std::string_view device, const std::string& path)
      : context(device), domain(context.get(), path) {}

  void print_next_message(const lab::Rendezvous& sender) {
    inbox.post_receive(RegisteredSpan(region));
    inbox.arm();
    sender.meet();
    pollfd wakeup{.fd = inbox.channel()->fd, .events = POLLIN};
    poll(&wakeup, 1, -1);
    inbox.channel().clear();
    ibv_wc completion{};
    if (inbox.poll_receives({&completion, 1}).empty()) throw std::runtime_error("woken in vain");
    fmt::print("{}: {} bytes, {} of them {}\n", ibv_wc_status_str(completion.status),
               completion.byte_len, std::ranges::count(bytes, bytes[0]),
               static_cast<char>(bytes[0]));
  }

  Context context;
  XrcDomain domain;
  ProtectionDomain memory_domain{context.get()};
  std::array<std::byte, 2 * message_size> bytes{};
  MemoryRegion region{memory_domain, bytes, IBV_ACCESS_LOCAL_WRITE};
  XrcInbox inbox{domain, memory_domain, 1};
};

void receive_as_creator(std::string_view device, const std::string& path) {
  const lab::Rendezvous sender(nullptr, creator_port);
  Receiver receiver(device, path);
  const XrcReceivePair pair = XrcReceivePair::create(receiver.domain);
  const Numbers own{receiver.context.query_port(1).lid, pair->qp_num, receiver.inbox.number()};
  connect_xrc(pair, path_to(sender.trade(own)));
  receiver.print_next_message(sender);
}

void receive_as_opener(std::string_view device, const std::string& path) {
  const lab::Rendezvous sender(nullptr, opener_port);
  Receiver receiver(device, path);
  const Numbers creator = sender.trade(Numbers{.inbox = receiver.inbox.number()});
  const XrcReceivePair pair = XrcReceivePair::open(receiver.domain, creator.qp);
  sender.meet();
  receiver.print_next_message(sender);
  receiver.print_next_message(sender);
}

void send_to(XrcSender& sender, const lab::Rendezvous& receiver, std::uint32_t inbox, char letter) {
  const RegisteredSpan message = sender.allocate(message_size);
  std::ranges::fill(message, static_cast<std::byte>(letter));
  receiver.meet();
  sender.post_send(inbox, message);
  ibv_wc completion{};
  while (sender.poll_sends({&completion, 1}).empty()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  if (completion.status != IBV_WC_SUCCESS) {
    throw std::runtime_error(ibv_wc_status_str(completion.status));
  }
}

/// A receiver closes its connection last, after it has let go of the pair.
void await_end_of(const lab::Rendezvous& receiver) {
  try {
    receiver.meet();
  } catch (const Error&) {
    return;
  }
  throw std::runtime_error("the receiver did not end");
}

void send_to_both(std::string_view device, const char* host) {
  const Context context(device);
  XrcSender sender(context.get(), 1);
  const lab::Rendezvous creator(host, creator_port);
  const lab::Rendezvous opener(host, opener_port);
  const Numbers first =
      creator.trade(Numbers{context.query_port(1).lid, sender.queue_pair()->qp_num});
  const Numbers second = opener.trade(first);
  connect_xrc(sender.queue_pair(), path_to(first));
  // The creator ends after its message, so the opener must hold the pair by then.
  opener.meet();
  send_to(sender, creator, first.inbox, 'a');
  send_to(sender, opener, second.inbox, 'b');
  await_end_of(creator);
  send_to(sender, opener, second.inbox, 'c');
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view role = argc == 4 ? argv[1] : "";
  if (role == "create") {
    receive_as_creator(argv[2], argv[3]);
  } else if (role == "open") {
    receive_as_opener(argv[2], argv[3]);
  } else if (role == "send") {
    send_to_both(argv[2], argv[3]);
  } else {
    throw std::invalid_argument("give create|open DEVICE DOMAIN_FILE, or send DEVICE HOST");
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "xrc_peer: {}\n", error.what());
  return 1;
}
