// Messages: the server returns whatever it is sent. This also works through a relay.
#include <algorithm>
#include <ibrelay/ibrelay.hpp>
#include <iostream>

constexpr std::size_t max_message_size = 4096;

void serve(const ibrelay::Address& address) {
  ibrelay::Listener listener(address);
  for (;;) {
    ibrelay::Connection client = listener.wait_for_request();
    const ibrelay::RegisteredSpan buffer = client.allocate(max_message_size);
    client.post_receive(buffer);
    try {
      client.accept();
      while (const auto message = client.wait_for_message()) {
        client.send(buffer.first(message->size));
        client.post_receive(buffer);
      }
    } catch (const ibrelay::Error& error) {
      std::cerr << error.what() << '\n';
    }
  }
}

void ask(const ibrelay::Address& address, std::string_view text) {
  ibrelay::Connection server(address);
  const ibrelay::RegisteredSpan question = server.allocate(text.size());
  const ibrelay::RegisteredSpan answer = server.allocate(max_message_size);
  std::ranges::copy(std::as_bytes(std::span(text)), question.begin());
  server.post_receive(answer);
  server.connect();
  server.send(question);
  const auto message = server.wait_for_message(std::chrono::seconds(30));
  if (!message) throw std::runtime_error("the server left without an answer");
  std::cout << std::string_view(reinterpret_cast<char*>(answer.data()), message->size) << '\n';
}

int main(int argc, char** argv) try {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (!(role == "serve" && argc == 3) && !(role == "ask" && argc == 4)) {
    throw std::runtime_error("arguments: serve HOST | ask HOST TEXT");
  }
  const ibrelay::Address address = ibrelay::Address::resolve(argv[2], 7471).front();
  role == "serve" ? serve(address) : ask(address, argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
