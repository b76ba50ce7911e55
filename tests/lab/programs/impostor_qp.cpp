// Usage: impostor_qp before|after RELAY_PID
//
// Run under `ibrelay exec`, on a guest with a port on each fabric. One QP is offered under
// another's number, before or after their peer's offer, and writes to that peer. So does the true
// owner of the number, a little later. The program says whose writes have landed.

#include <csignal>
#include <cstdio>
#include <utility>

#include "hand_made_qp.hpp"

int main(int argc, char** argv) try {
  using ibrelay::lab::HandMadeQp;
  if (argc != 3) throw std::runtime_error("give an order, and the relay's process id");
  const pid_t relay = std::stoi(argv[2]);
  const bool is_before = std::string_view(argv[1]) == "before";
  const auto [near, far] = ibrelay::lab::both_devices();
  const HandMadeQp peer(far, 2);
  const HandMadeQp owner(near, 2);
  const HandMadeQp impostor(near, 2);

  const auto offer = [](const HandMadeQp& from, const HandMadeQp& to) {
    from.connect_to(to);
    // The relay is to have this offer before the next.
    sleep(1);
  };
  if (!is_before) offer(peer, owner);
  // The library takes the offer's number from here. The true one must be back before the QP is
  // connected, so the relay is kept from asking for that too soon.
  kill(relay, SIGSTOP);
  const std::uint32_t true_number = std::exchange(impostor.qp->qp_num, owner.qp->qp_num);
  impostor.connect_to(peer);
  impostor.qp->qp_num = true_number;
  kill(relay, SIGCONT);
  sleep(1);
  impostor.mark(peer, 0, 1);
  if (is_before) offer(peer, owner);
  offer(owner, peer);
  owner.mark(peer, 1, 1);
  owner.await_completion();

  if (peer.memory()[0] != std::byte{0})
    throw std::runtime_error("the peer holds the impostor's write");
  if (peer.memory()[1] != std::byte{0}) std::puts("the peer holds the owner's write");
} catch (const std::exception& error) {
  std::fprintf(stderr, "impostor_qp: %s\n", error.what());
  return 1;
}
