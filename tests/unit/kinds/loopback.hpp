#pragma once

#include <fmt/core.h>
#include <poll.h>

#include <csignal>
#include <future>
#include <list>

#include "base/os/child.hpp"
#include "base/os/socket.hpp"
#include "cm/multiplexer.hpp"
#include "cm/remote_manager.hpp"
#include "cm/socket_listeners.hpp"
#include "config/load.hpp"
#include "control/relay.hpp"
#include "support/catch.hpp"

// Real relays with their threads, between real sockets on loopback addresses.
namespace ibrelay::kinds::testing {

using namespace std::chrono_literals;
using control::Reason;
using os::Descriptor;

inline constexpr auto patience = 60s;

inline void await(const std::function<bool()>& condition) {
  const os::TimePoint deadline = os::SteadyClock().now() + patience;
  while (!condition()) {
    if (os::SteadyClock().now() > deadline) throw std::runtime_error("waited a minute in vain");
    std::this_thread::sleep_for(2ms);
  }
}

inline bool is_ready(const Descriptor& socket, short events, std::chrono::milliseconds limit) {
  pollfd watched{socket.get(), events};
  return poll(&watched, 1, static_cast<int>(limit.count())) == 1;
}

inline void await_ready(const Descriptor& socket, short events) {
  if (!is_ready(socket, events, patience)) throw std::runtime_error("the socket stayed silent");
}

/// Host `number` of a loopback subnet that is this process's own, so that its ports are free.
inline Address host(unsigned number, std::uint16_t port = 0) {
  const auto pid = static_cast<unsigned>(getpid());
  return Address::from_numeric(fmt::format("127.{}.{}.{}", 1 + pid / 256 % 254, pid % 256, number),
                               port)
      .value_or(Address());
}

inline Address free_address(int type) {
  return os::local_address(os::listening_socket(host(1), type));
}

inline Descriptor dial(const Address& target, int type = SOCK_STREAM,
                       const Address& from = host(100)) {
  Descriptor socket = os::open_socket(target.family(), type);
  os::bind_socket(socket, from);
  if (connect(socket.get(), target.get(), os::length_of(target)) != 0 && errno != EINPROGRESS) {
    throw Error("connect", errno);
  }
  await_ready(socket, POLLOUT);
  return socket;
}

inline void say(const Descriptor& socket, std::string_view bytes) {
  do {
    await_ready(socket, POLLOUT);
    const ssize_t size = send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (size < 0) throw Error("send", errno);
    bytes.remove_prefix(static_cast<std::size_t>(size));
  } while (!bytes.empty());
}

/// What one read gives, or the word "<end>" or "<reset>".
inline std::string hear(const Descriptor& socket) {
  await_ready(socket, POLLIN);
  std::string bytes(65536, '\0');
  const ssize_t size = recv(socket.get(), bytes.data(), bytes.size(), 0);
  if (size < 0 && errno != ECONNRESET) throw Error("recv", errno);
  if (size <= 0) return size == 0 ? "<end>" : "<reset>";
  bytes.resize(static_cast<std::size_t>(size));
  return bytes;
}

/// The rest of a stream, with "<end>" or "<reset>" after it.
inline std::string hear_all(const Descriptor& socket) {
  std::string bytes;
  while (!bytes.ends_with("<end>") && !bytes.ends_with("<reset>")) bytes += hear(socket);
  return bytes;
}

struct Server {
  explicit Server(int type = SOCK_STREAM, const Address& at = host(2))
      : socket(os::listening_socket(at, type)), address(os::local_address(socket)) {}

  Descriptor take() {
    await_ready(socket, POLLIN);
    socklen_t length = sizeof(sockaddr_storage);
    return {accept4(socket.get(), peer.get(), &length, SOCK_NONBLOCK), "accept4"};
  }
  std::string receive() {
    await_ready(socket, POLLIN);
    std::string bytes(65536, '\0');
    socklen_t length = sizeof(sockaddr_storage);
    const ssize_t size = recvfrom(socket.get(), bytes.data(), bytes.size(), 0, peer.get(), &length);
    if (size < 0) throw Error("recvfrom", errno);
    bytes.resize(static_cast<std::size_t>(size));
    return bytes;
  }
  void reply(const Address& to, std::string_view bytes) const {
    if (sendto(socket.get(), bytes.data(), bytes.size(), 0, to.get(), os::length_of(to)) < 0) {
      throw Error("sendto", errno);
    }
  }

  Descriptor socket;
  Address address;
  /// Who came last.
  Address peer;
};

/// An entry of `routes`.
inline std::string route(std::string_view protocol, const Address& listen,
                         const std::vector<Address>& backends, std::string_view keys = {}) {
  std::string to;
  for (const Address& backend : backends) to += fmt::format("'{}', ", backend.to_string());
  return fmt::format("- {{protocol: {}, listen: '{}', to: [{}], {}{}}}\n", protocol,
                     listen.to_string(), to,
                     keys.starts_with("allow") ? "" : "allow: 127.0.0.0/8, ", keys);
}

inline config::Config config_of(const std::string& routes) {
  return config::load({"relay.yaml", "routes:\n" + routes});
}

/// The part of cm::Manager that needs no RDMA device.
class SocketManager final : public cm::Service {
 public:
  void send(const cm::Command& command) override {
    if (const auto* listen = std::get_if<cm::ListenOnSocket>(&command))
      sockets_.open(listen->point);
    if (const auto* unlisten = std::get_if<cm::Unlisten>(&command)) sockets_.close(unlisten->point);
  }
  std::optional<cm::Event> receive() override {
    if (events_.empty()) return std::nullopt;
    const cm::Event event = events_.front();
    events_.pop_front();
    return event;
  }
  os::SharedSocket socket_at(const cm::ListenPoint& point) override { return sockets_.at(point); }
  [[nodiscard]] int fd() const override { return silent_.fd(); }
  [[nodiscard]] os::TimePoint due() const override {
    return events_.empty() ? os::never : os::at_once;
  }

 private:
  std::deque<cm::Event> events_;
  cm::SocketListeners sockets_{events_};
  os::Wakeup silent_;
};

class Engine {
 public:
  Engine(const config::Config& config, Descriptor link, const os::Host& limits)
      : manager_(std::move(link), clock_),
        relay_(config, {log_, clock_, manager_, limits}),
        thread_(relay_, "control", std::nullopt) {}

  /// Runs `question` on the control thread, as the admin socket does.
  template <typename Question>
  auto ask(Question question) {
    auto task = std::make_shared<std::packaged_task<decltype(question(relay_))()>>(
        [this, question] { return question(relay_); });
    auto answer = task->get_future();
    relay_.post([task] { (*task)(); });
    return answer.get();
  }
  control::Status status() {
    return ask([](control::Relay& relay) { return relay.status(true); });
  }
  control::RouteStatus first_route() { return status().routes.at(0); }
  void await_closes(Reason reason, std::uint64_t count = 1) {
    await([&] { return first_route().closes[reason] == count; });
  }
  void await_phase(control::Relay::Phase phase) {
    await([&] { return ask([](control::Relay& relay) { return relay.phase(); }) == phase; });
  }
  /// Returns the error, if any.
  std::string reload(const std::string& routes) {
    const auto error = std::make_shared<std::promise<std::string>>();
    relay_.post([this, error, config = config_of(routes)] {
      relay_.reload(
          config, [error](const control::ReloadResult& result) { error->set_value(result.error); });
    });
    return error->get_future().get();
  }

 private:
  os::SteadyClock clock_;
  log::Log log_{{}, [](std::string_view /*line*/) {}};
  cm::RemoteManager manager_;
  control::Relay relay_;
  os::Thread thread_;
};

/// What a supervisor does for its engines' listeners.
class Supervised {
 public:
  Supervised() { std::signal(SIGPIPE, SIG_IGN); }

  /// Starts an engine, which has no clients until promote().
  Engine& launch(const std::string& routes) { return launch(config_of(routes)); }
  Engine& launch(const config::Config& config) {
    auto [ours, theirs] = os::socket_pair(SOCK_SEQPACKET);
    multiplexer_.connect(++last_id_, std::move(ours));
    return engines.emplace_back(config, std::move(theirs), limits);
  }
  void promote() { REQUIRE(multiplexer_.promote(last_id_, {})); }
  Engine& start(const std::string& routes) { return start(config_of(routes)); }
  Engine& start(const config::Config& config) {
    Engine& engine = launch(config);
    engine.await_phase(control::Relay::Phase::running);
    promote();
    return engine;
  }

  os::Host limits = os::Host::probe();
  SocketManager manager;

 private:
  cm::Multiplexer::EngineId last_id_ = 0;
  cm::Multiplexer multiplexer_{manager};
  os::Thread thread_{multiplexer_, "cm", std::nullopt};

 public:
  std::list<Engine> engines;
};

}  // namespace ibrelay::kinds::testing
