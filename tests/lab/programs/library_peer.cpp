// The library against real verbs, for suites/library.sh. The first argument picks the role.
#include <fmt/format.h>
#include <poll.h>

#include <array>
#include <ibrelay/ibrelay.hpp>
#include <string>
#include <vector>

namespace {

using namespace ibrelay;

constexpr std::uint64_t racers = 4;
enum Word : std::size_t { arrivals, added, swapped, masked_added, masked_swapped, mixed, words };

/// Lends the words to four racers, and prints them when all have left.
void host_race(const Address& address) {
  std::array<std::uint64_t, words> memory{};
  Listener listener(address);
  std::vector<Connection> clients;
  while (clients.size() < racers) {
    Connection& client = clients.emplace_back(listener.wait_for_request());
    const RegisteredSpan lent =
        client.register_memory(std::as_writable_bytes(std::span(memory)), IBV_ACCESS_REMOTE_ATOMIC);
    client.accept(RemoteMemory(lent).encode());
  }
  for (Connection& client : clients) client.wait_for_message();
  fmt::print("added={} swapped={} masked_added={:016x} masked_swapped={:016x} mixed={:016x}\n",
             memory[added], memory[swapped], memory[masked_added], memory[masked_swapped],
             memory[mixed]);
}

void race(const Address& address, std::uint64_t rounds) {
  Connection host(address);
  host.connect();
  const RemoteMemory memory = RemoteMemory::decode(host.peer_data());
  const auto word = [&](Word index) { return memory.word(index * sizeof(std::uint64_t)); };

  const std::uint64_t shift = 16 * host.fetch_add(word(arrivals), 1);
  while (host.fetch_add(word(arrivals), 0) < racers) poll(nullptr, 0, 10);

  const std::uint64_t own_field = std::uint64_t{0xffff} << shift;
  std::uint64_t lost_swaps = 0;
  for (std::uint64_t round = 0; round < rounds; ++round) {
    host.fetch_add(word(added), 3);
    // All begin with the same guess, so three lose a swap however they are scheduled.
    for (std::uint64_t guess = round == 0 ? 0 : host.fetch_add(word(swapped), 0);; ++lost_swaps) {
      const std::uint64_t found = host.compare_swap(word(swapped), guess, guess + 1);
      if (std::exchange(guess, found) == found) break;
    }
    host.masked_fetch_add(word(masked_added), 0x9001'9002'9003'9004, 0x8000'8000'8000'8000);
    host.masked_compare_swap(word(masked_swapped), {round << shift, own_field},
                             {(round + 1) << shift, own_field});
    host.fetch_add(word(mixed), std::uint64_t{1} << 32);
    host.masked_fetch_add(word(mixed), 0xffff'ffff, 0x8000'0000);
  }
  fmt::print("raced lost_swaps={}\n", lost_swaps);
}

/// rdma_server takes one message of 16 bytes, and answers with another.
void call_rdma_server(const Address& address) {
  Connection server(address);
  server.post_receive(server.allocate(64));
  server.connect();
  server.send(server.allocate(16));
  fmt::print("answer={}\n", server.wait_for_message().value_or(Message{}).size);
}

void forward_and_corrupt(Connection& from, RegisteredSpan in, Connection& to, RegisteredSpan out) {
  from.arm();
  ibv_wc completion{};
  while (!from.poll_receives({&completion, 1}).empty() && completion.status == IBV_WC_SUCCESS) {
    std::ranges::copy(in, out.begin());
    if (completion.byte_len == in.size()) *(out.end() - 1) ^= std::byte{1};
    from.post_receive(in);
    to.send(out.first(completion.byte_len));
  }
}

/// A faulty relay for one connection: it changes the last bit of each message of 100 bytes.
void corrupt(const Address& address, const Address& backend) {
  constexpr std::size_t size = 100;
  Connection client = Listener(address).wait_for_request();
  Connection server(backend);
  const RegisteredSpan from_client = client.allocate(size);
  const RegisteredSpan to_client = client.allocate(size);
  const RegisteredSpan from_server = server.allocate(size);
  const RegisteredSpan to_server = server.allocate(size);
  client.post_receive(from_client);
  server.post_receive(from_server);
  server.connect();
  client.accept();
  std::array<pollfd, 2> sources{{{client.descriptor(), POLLIN}, {server.descriptor(), POLLIN}}};
  while (client.state() == Connection::State::open) {
    forward_and_corrupt(client, from_client, server, to_server);
    forward_and_corrupt(server, from_server, client, to_client);
    poll(sources.data(), sources.size(), 100);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string& role = arguments.at(0);
  const auto address = [&](std::size_t index) {
    const auto port = static_cast<std::uint16_t>(std::stoul(arguments.at(index + 1)));
    return Address::resolve(arguments.at(index), port).front();
  };
  if (role == "host-race") {
    host_race(address(1));
  } else if (role == "race") {
    race(address(1), std::stoul(arguments.at(3)));
  } else if (role == "call-rdma-server") {
    call_rdma_server(address(1));
  } else if (role == "corrupt") {
    corrupt(address(1), address(3));
  } else if (role == "open-xrc") {
    const Context device(arguments.at(1));
    const XrcDomain domain(device.get(), arguments.at(2));
  } else {
    throw std::invalid_argument("unknown role " + role);
  }
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
