#include "tools/soak/peer.hpp"

#include <sys/socket.h>

#include <array>
#include <atomic>
#include <future>
#include <map>

#include "base/os/host.hpp"
#include "tools/load/client.hpp"
#include "tools/load/server.hpp"

namespace ibrelay::soak {
namespace {

/// An Outcome on the socket. Both processes run the same program, so it needs no encoding.
struct OutcomePacket {
  std::uint64_t seed = 0;
  load::Outcome::State state{};
  load::Counts counts;
  std::array<char, 400> error{};
};

/// A report of progress is dropped if the socket is full, so that it never holds up the traffic.
void send_outcome(const load::Outcome& outcome) {
  OutcomePacket packet{outcome.seed, outcome.state, outcome.counts};
  outcome.error.copy(packet.error.data(), packet.error.size() - 1);
  const bool is_progress = outcome.state == load::Outcome::State::running;
  send(control_descriptor, &packet, sizeof(packet),
       MSG_NOSIGNAL | (is_progress ? MSG_DONTWAIT : 0));
}

/// The peers sleep when they are idle, because each connection of a client has its own thread.
load::Resources peer_resources() {
  return {.window = peer_window, .sleep = true, .memory_limit = os::Host::probe().memory / 2};
}

/// One connection of a client. It has a thread, because connecting blocks.
class ClientThread {
 public:
  explicit ClientThread(const load::Trial& trial)
      : thread_(std::async(std::launch::async, [this, trial] {
          send_outcome(load::run_connection(trial, [this](const load::Outcome& so_far) {
            send_outcome(so_far);
            return should_stop_.load();
          }));
        })) {}

  void stop() { should_stop_ = true; }
  [[nodiscard]] bool has_ended() const {
    return thread_.wait_for(os::Duration()) == std::future_status::ready;
  }

 private:
  std::atomic<bool> should_stop_ = false;
  std::future<void> thread_;
};

}  // namespace

void send_order(int socket, const Order& order) {
  // A peer that has gone is noticed by its exit.
  send(socket, &order, sizeof(order), MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::optional<load::Outcome> receive_outcome(int socket) {
  OutcomePacket packet;
  if (recv(socket, &packet, sizeof(packet), MSG_DONTWAIT) != sizeof(packet)) return std::nullopt;
  return load::Outcome{packet.seed, packet.state, packet.counts, packet.error.data()};
}

void run_client(const Address& server, os::Duration timeout) {
  load::Trial trial{.server = server,
                    .resources = peer_resources(),
                    .duration = load::until_stopped,
                    .timeout = std::chrono::ceil<std::chrono::milliseconds>(timeout)};
  // Under `ibrelay exec`, the first use of rdma_cm links the process to its relay.
  const EventChannel first_use;
  send_outcome({});

  std::map<std::uint64_t, ClientThread> threads;
  for (Order order; recv(control_descriptor, &order, sizeof(order), 0) == sizeof(order);) {
    std::erase_if(threads, [](const auto& entry) { return entry.second.has_ended(); });
    if (!order.closes) {
      trial.plan = order.plan;
      threads.try_emplace(order.plan.seed, trial);
    } else if (const auto found = threads.find(order.plan.seed); found != threads.end()) {
      found->second.stop();
    }
  }
}

void run_server(const Address& address) {
  log::Log log({.prefix = "bench", .level = log::Level::warning});
  load::serve(address, peer_resources(), log,
              {.should_stop = [] { return false; },
               .on_listening = [] { send_outcome({}); },
               .on_outcome = send_outcome});
}

}  // namespace ibrelay::soak
