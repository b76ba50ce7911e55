#include <netinet/tcp.h>
#include <poll.h>

#include <future>

#include "base/os/socket.hpp"
#include "benchmarks.hpp"
#include "cm/manager.hpp"
#include "control/relay.hpp"
#include "meter.hpp"
#include "world/address_messages.hpp"
#include "world/site.hpp"

namespace ibrelay::bench {
namespace {

/// The relay on its own threads. The model fabric is there only because it needs a device to start.
class LoopbackRelay {
 public:
  explicit LoopbackRelay(const std::string& route)
      : relay_(config::load({"relay.yaml", "routes: [" + route + ']'}),
               {log_, clock_, manager_, os::Host::probe()}) {
    for (int tries = 0; !is_running(); ++tries) {
      if (tries == 1000) throw std::runtime_error("the relay did not start");
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }

 private:
  bool is_running() {
    const auto answer = std::make_shared<std::promise<bool>>();
    relay_.post(
        [this, answer] { answer->set_value(relay_.phase() == control::Relay::Phase::running); });
    return answer->get_future().get();
  }

  model::Site site_{1, {}};
  os::SteadyClock clock_;
  log::Log log_{{}, [](std::string_view /*line*/) {}};
  cm::Manager manager_{clock_, os::launch_thread, model::watch_addresses_of(site_.host)};
  control::Relay relay_;
  os::Thread thread_{relay_, "control", std::nullopt};
};

/// Clients and their server, all on the calling thread.
class Peers {
 public:
  explicit Peers(int type) : type_(type), server_(os::listening_socket(loopback(), type)) {}

  static Address loopback() { return model::address_of("127.0.0.1"); }
  [[nodiscard]] Address server_address() const { return os::local_address(server_); }

  /// Opens one more connection, and makes a first round trip on it.
  void connect_to(const Address& target) {
    Pair& pair = pairs_.emplace_back(Pair{os::open_socket(AF_INET, type_)});
    if (connect(pair.client.get(), target.get(), os::length_of(target)) != 0 &&
        errno != EINPROGRESS) {
      throw Error("connect", errno);
    }
    if (type_ == SOCK_STREAM) {
      wait({{server_.get(), POLLIN}});
      pair.server = {accept4(server_.get(), nullptr, nullptr, SOCK_NONBLOCK), "accept4"};
      for (const os::Descriptor* end : {&pair.client, &pair.server}) {
        os::set_option(*end, IPPROTO_TCP, TCP_NODELAY, 1);
        os::reset_on_close(*end, true);
      }
    }
    round_trip(64);
  }

  /// Sends so many bytes to the server on the newest connection, and as many back.
  void round_trip(std::size_t size) {
    const Pair& pair = pairs_.back();
    const int server = (type_ == SOCK_STREAM ? pair.server : server_).get();
    const Address sender = carry(pair.client.get(), server, size, {});
    carry(server, pair.client.get(), size, type_ == SOCK_STREAM ? Address() : sender);
  }

 private:
  struct Pair {
    os::Descriptor client;
    os::Descriptor server;
  };

  static void wait(std::vector<pollfd> sockets) {
    if (poll(sockets.data(), sockets.size(), 20'000) <= 0) throw Error("poll", ETIMEDOUT);
  }

  /// Returns the address from which the bytes arrived.
  Address carry(int from, int to, std::size_t size, const Address& target) {
    const auto bytes_of = [](ssize_t result) {
      if (result == 0 || (result < 0 && errno != EAGAIN)) throw Error("a transfer", EPIPE);
      return static_cast<std::size_t>(std::max<ssize_t>(result, 0));
    };
    const bool has_target = target.family() != AF_UNSPEC;
    Address sender;
    for (std::size_t sent = 0, received = 0; received < size;) {
      if (sent < size) {
        sent += bytes_of(sendto(from, buffer_.data(), size - sent, 0,
                                has_target ? target.get() : nullptr,
                                has_target ? os::length_of(target) : 0));
      }
      wait({{to, POLLIN}, {sent < size ? from : -1, POLLOUT}});
      socklen_t length = sizeof(sockaddr_storage);
      received += bytes_of(recvfrom(to, buffer_.data(), size, 0, sender.get(), &length));
    }
    return sender;
  }

  int type_;
  os::Descriptor server_;
  std::vector<Pair> pairs_;
  std::vector<char> buffer_ = std::vector<char>(std::size_t{1} << 20);
};

/// Prints what each repetition costs the peers and the relay together, and the relay alone.
void repeat(const std::string& name, int count, const std::function<void()>& work) {
  const double all_before = cpu_microseconds(CLOCK_PROCESS_CPUTIME_ID);
  const double peers_before = cpu_microseconds();
  for (int done = 0; done < count; ++done) work();
  const double peers = cpu_microseconds() - peers_before;
  const double all = cpu_microseconds(CLOCK_PROCESS_CPUTIME_ID) - all_before;
  fmt::print("{0}.all {1:.2f}\n{0}.relay {2:.2f}\n", name, all / count, (all - peers) / count);
}

void measure_path(int type, bool is_relayed) {
  const char* protocol = type == SOCK_STREAM ? "tcp" : "udp";
  Peers peers(type);
  Address target = peers.server_address();
  std::optional<LoopbackRelay> relay;
  if (is_relayed) {
    target = os::local_address(os::listening_socket(Peers::loopback(), type));
    relay.emplace(fmt::format("{{protocol: {}, listen: '{}', to: '{}', allow: 127.0.0.1}}",
                              protocol, target.to_string(), peers.server_address().to_string()));
  }
  const auto named = [&](std::string_view what) {
    return fmt::format("{}.{}.{}", protocol, what, is_relayed ? "relayed" : "direct");
  };
  repeat(named("first_100"), 100, [&] { peers.connect_to(target); });
  repeat(named("next_900"), 900, [&] { peers.connect_to(target); });
  repeat(named("small"), 5000, [&] { peers.round_trip(64); });
  repeat(named("large"), 300, [&] { peers.round_trip(type == SOCK_STREAM ? 1 << 20 : 60'000); });
}

}  // namespace

void measure_sockets() {
  // This raises the limit on open files.
  std::ignore = os::Host::probe();
  for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
    for (const bool is_relayed : {false, true}) measure_path(type, is_relayed);
  }
}

}  // namespace ibrelay::bench
