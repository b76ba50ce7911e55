// The relay that one would write first, as a yardstick: one post and one signalled send for each
// message. Each connection has a thread, which sleeps whenever it has nothing to do.

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include <ctime>
#include "ibrelay/connection.hpp"

namespace {

using ibrelay::Connection;
using ibrelay::RegisteredSpan;

// The defaults of ibrelay: window, max_message_size, and the code for an rnr_delay of 60 us.
constexpr std::uint32_t window = 64;
constexpr std::size_t slot_size = 65536;
constexpr ibrelay::ConnectionOptions options{.depths = {window, window}, .min_rnr_timer = 5};

struct Counts {
  std::uint64_t doorbells = 0;
  std::uint64_t completions = 0;
  /// The CPU time of the connection's thread, once both legs are up.
  std::int64_t cpu_microseconds = 0;
};

std::int64_t thread_cpu_microseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
}

class Direction {
 public:
  Direction(Connection& from, Connection& to, bool copies, Counts& counts)
      : from_(from),
        to_(to),
        inbox_(from.allocate(window * slot_size)),
        outbox_(copies ? to.allocate(inbox_.size()) : to.register_memory(inbox_)),
        copies_(copies),
        counts_(counts) {
    for (std::uint64_t slot = 0; slot < window; ++slot) post_receive(slot);
  }

  /// Returns whether there was work. A failed leg is left for its disconnect to end.
  bool turn() {
    const std::uint64_t before = counts_.completions;
    const std::span room = std::span(completions_).first(to_.send_room());
    for (const ibv_wc& arrival : from_.poll_receives(room)) {
      if (arrival.status == IBV_WC_SUCCESS) forward(arrival);
    }
    for (const ibv_wc& send : to_.poll_sends(completions_)) {
      ++counts_.completions;
      if (!copies_) post_receive(send.wr_id);
    }
    return counts_.completions != before;
  }

 private:
  void post_receive(std::uint64_t slot) {
    from_.post_receive(inbox_.subspan(slot * slot_size, slot_size), slot);
  }

  void forward(const ibv_wc& arrival) {
    const std::size_t offset = arrival.wr_id * slot_size;
    if (copies_) {
      std::memcpy(outbox_.data() + offset, inbox_.data() + offset, arrival.byte_len);
      post_receive(arrival.wr_id);
    }
    to_.post_send(outbox_.subspan(offset, arrival.byte_len), arrival.wr_id);
    ++counts_.completions;
    ++counts_.doorbells;
  }

  Connection& from_;
  Connection& to_;
  RegisteredSpan inbox_;
  RegisteredSpan outbox_;
  bool copies_;
  Counts& counts_;
  std::array<ibv_wc, window> completions_{};
};

/// Sleeps until a queue has work, and arms it again. Returns false once a leg has closed.
bool await_completion(const std::array<Connection*, 2>& legs) {
  std::array<pollfd, 4> watched{};
  for (std::size_t index = 0; index < legs.size(); ++index) {
    watched[2 * index] = {legs[index]->channel()->fd, POLLIN};
    watched[2 * index + 1] = {legs[index]->id()->channel->fd, POLLIN};
  }
  poll(watched.data(), watched.size(), -1);
  for (std::size_t index = 0; index < legs.size(); ++index) {
    Connection& leg = *legs[index];
    ibv_cq* queue = nullptr;
    void* unused = nullptr;
    if (watched[2 * index].revents != 0 &&
        ibv_get_cq_event(leg.channel().get(), &queue, &unused) == 0) {
      ibv_ack_cq_events(queue, 1);
      ibv_req_notify_cq(queue, 0);
    }
    if (watched[2 * index + 1].revents != 0) leg.update();
    if (leg.state() == Connection::State::closed) return false;
  }
  return true;
}

Counts carry(Connection client, const ibrelay::Address& backend, bool copies) {
  Connection server(backend, options);
  Counts counts;
  Direction requests(client, server, copies, counts);
  Direction replies(server, client, copies, counts);
  server.connect();
  client.accept();
  server.arm();
  client.arm();
  const std::int64_t started = thread_cpu_microseconds();
  for (;;) {
    const bool worked = requests.turn();
    if (!replies.turn() && !worked && !await_completion({&client, &server})) break;
  }
  counts.cpu_microseconds = thread_cpu_microseconds() - started;
  return counts;
}

ibrelay::Address address_of(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const auto port = static_cast<std::uint16_t>(std::stoul(text.substr(colon + 1)));
  return ibrelay::Address::resolve(text.substr(0, colon), port).front();
}

}  // namespace

int main(int count, char** arguments) try {
  const std::vector<std::string> words(arguments + 1, arguments + count);
  const bool copies = words.size() == 3 && words[2] == "--copy";
  if (words.size() != 2 && !copies) {
    fmt::print(stderr, "Usage: textbook_relay LISTEN_ADDRESS:PORT TO_ADDRESS:PORT [--copy]\n");
    return 2;
  }
  const ibrelay::Address backend = address_of(words[1]);
  ibrelay::Listener listener(address_of(words[0]), options);
  fmt::print(stderr, "textbook_relay: ready\n");
  for (;;) {
    std::thread([client = listener.wait_for_request(), backend, copies]() mutable {
      const Counts counts = carry(std::move(client), backend, copies);
      fmt::print(stderr, "textbook_relay: closed doorbells={} completions={} cpu_us={}\n",
                 counts.doorbells, counts.completions, counts.cpu_microseconds);
    }).detach();
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "textbook_relay: %s\n", error.what());
  return 1;
}
