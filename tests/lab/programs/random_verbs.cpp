// Usage: random_verbs DEVICE plain|extended SEEDS [SERVER]
//
// Plays the rounds of support/random_plan.hpp for seeds from 1, on two threads, and prints what
// came of each. With `extended`, some rounds use ibv_wr_* and extended CQs.

#include <fmt/core.h>
#include <poll.h>

#include <future>

#include "support/random_round.hpp"
#include "support/rendezvous.hpp"

namespace {

using namespace ibrelay::random_verbs;

std::string play(const Port& port, const lab::Rendezvous& peer, std::uint64_t seed,
                 std::size_t side) {
  const Plan plan(seed);
  Round round(port, plan, side);
  round.connect(peer.trade(round.card()));
  peer.meet();
  round.begin();
  peer.meet();
  for (pollfd readable{round.fd(), POLLIN}; !round.step();) {
    constexpr int patience_ms = 100'000;
    if (poll(&readable, 1, patience_ms) == 0) {
      throw std::runtime_error(fmt::format("seed {} hangs after:\n{}", seed, round.report()));
    }
  }
  peer.meet();
  return fmt::format("seed {}, fault {}\n{}", seed, static_cast<int>(plan.fault), round.report());
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 4) throw std::invalid_argument("give DEVICE plain|extended SEEDS [SERVER]");
  const ibrelay::Context context(arguments[1]);
  const bool is_extended = std::string_view(arguments[2]) == "extended";
  Verbs verbs;
  const Port port{verbs, context.get(), 1, is_extended, is_extended};
  const std::uint64_t seeds = std::stoull(arguments[3]);
  const char* server = count > 4 ? arguments[4] : nullptr;

  const auto play_from = [&](std::uint64_t first, std::uint64_t last, std::uint16_t tcp_port) {
    const lab::Rendezvous peer(server, tcp_port);
    std::string text;
    for (std::uint64_t seed = first; seed <= last; ++seed)
      text += play(port, peer, seed, server == nullptr);
    return text;
  };
  auto first_half = std::async(std::launch::async, play_from, 1, seeds / 2, 18600);
  auto second_half = std::async(std::launch::async, play_from, seeds / 2 + 1, seeds, 18601);
  const std::string text = first_half.get();
  fmt::print("{}{}", text, second_half.get());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "random_verbs: %s\n", error.what());
  return 1;
}
