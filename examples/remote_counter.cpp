// Atomics: each client takes the next number from a counter. The server's CPU never touches it.
#include <ibrelay/ibrelay.hpp>
#include <iostream>
#include <vector>

void serve(const ibrelay::Address& address) {
  std::uint64_t counter = 0;
  ibrelay::Listener listener(address);
  std::vector<ibrelay::Connection> clients;
  for (;;) {
    ibrelay::Connection client = listener.wait_for_request();
    const ibrelay::RegisteredSpan memory = client.register_memory(
        std::as_writable_bytes(std::span(&counter, 1)), IBV_ACCESS_REMOTE_ATOMIC);
    client.start_accept(ibrelay::RemoteMemory(memory).encode());
    clients.push_back(std::move(client));
    std::erase_if(clients, [](ibrelay::Connection& connection) {
      return connection.update() == ibrelay::Connection::State::closed;
    });
  }
}

void take_number(const ibrelay::Address& address) {
  ibrelay::Connection server(address);
  server.connect();
  const auto counter = ibrelay::RemoteMemory::decode(server.peer_data());
  std::cout << server.fetch_add(counter, 1) << '\n';
}

int main(int argc, char** argv) try {
  const std::string_view role = argc == 3 ? argv[1] : "";
  if (role != "serve" && role != "take") throw std::runtime_error("arguments: serve|take HOST");
  const ibrelay::Address address = ibrelay::Address::resolve(argv[2], 7472).front();
  role == "serve" ? serve(address) : take_number(address);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
