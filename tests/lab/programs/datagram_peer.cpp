// Usage: datagram_peer echo HOST PORT
//        datagram_peer ask HOST PORT NAME COUNT SIZE   each must come back, and nothing else
//        datagram_peer tell HOST PORT NAME COUNT SIZE  as fast as it can; COUNT 0 is for ever
//        datagram_peer ping HOST PORT                  ten a second, and prints each reply
//        datagram_peer member HOST GROUP NAME COUNT    sends to the group, and prints what it hears

#include <fmt/core.h>

#include <thread>
#include <vector>

#include "support/datagram_socket.hpp"

namespace {

using ibrelay::Address;
using ibrelay::test::DatagramSocket;
using Words = std::vector<std::string>;

void await(DatagramSocket& socket, auto done) {
  for (socket.step(); !done(); socket.step()) {
    if (socket.is_refused) throw std::runtime_error("refused");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

DatagramSocket::Datagram next_datagram(DatagramSocket& socket) {
  await(socket, [&] { return !socket.inbox.empty(); });
  DatagramSocket::Datagram datagram = socket.inbox.front();
  socket.inbox.pop_front();
  return datagram;
}

void send(DatagramSocket& socket, const DatagramSocket::Destination& to, const std::string& text) {
  await(socket, [&] { return socket.can_send(); });
  socket.send(to, text);
}

Address server_in(const Words& words) {
  return Address::resolve(words.at(2), static_cast<std::uint16_t>(std::stoi(words.at(3)))).front();
}

[[noreturn]] void echo(DatagramSocket& socket, const Words& words) {
  socket.serve(server_in(words), "welcome");
  fmt::print("listening qp={}\n", socket.qp_number());
  for (;;) {
    const DatagramSocket::Datagram datagram = next_datagram(socket);
    send(socket, datagram.sender, datagram.text);
  }
}

void ask_or_tell(DatagramSocket& socket, const Words& words) {
  socket.look_up(server_in(words));
  await(socket, [&] { return socket.is_ready; });
  fmt::print("found greeting={} qp={}\n", socket.greeting_heard, socket.peer.qp_number);
  const int count = std::stoi(words.at(5));
  for (int number = 0; count == 0 || number < count; ++number) {
    const std::string text =
        fmt::format("{:.<{}}", words.at(4) + std::to_string(number), std::stoi(words.at(6)));
    send(socket, socket.peer, text);
    socket.inbox.clear();
    if (words.at(1) == "ask" && next_datagram(socket).text != text) {
      throw std::runtime_error("the reply to " + text + " is another's");
    }
  }
  await(socket, [&] { return !socket.is_sending(); });
}

[[noreturn]] void ping(DatagramSocket& socket, const Words& words) {
  socket.look_up(server_in(words));
  await(socket, [&] { return socket.is_ready; });
  for (;;) {
    send(socket, socket.peer, "ping");
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    for (socket.step(); !socket.inbox.empty(); socket.inbox.pop_front()) fmt::print("reply\n");
  }
}

[[noreturn]] void member(DatagramSocket& socket, const Words& words) {
  socket.join(Address::resolve(words.at(2), 0).front(), Address::resolve(words.at(3), 0).front());
  await(socket, [&] { return socket.is_ready; });
  fmt::print("joined\n");
  for (int number = 0; number < std::stoi(words.at(5)); ++number) {
    send(socket, socket.peer, words.at(4) + std::to_string(number));
  }
  for (;;) fmt::print("heard {}\n", next_datagram(socket).text);
}

}  // namespace

int main(int count, char** arguments) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const Words words(arguments, arguments + count);
  DatagramSocket socket;
  if (words.at(1) == "echo") echo(socket, words);
  if (words.at(1) == "ping") ping(socket, words);
  if (words.at(1) == "member") member(socket, words);
  ask_or_tell(socket, words);
} catch (const std::exception& error) {
  std::fprintf(stderr, "datagram_peer: %s\n", error.what());
  return 1;
}
