// Remote memory: a client writes text into the server's page, says so, and reads it back.
#include <algorithm>
#include <ibrelay/ibrelay.hpp>
#include <iostream>

void print(std::string_view label, ibrelay::RegisteredSpan text) {
  std::cout << label << std::string_view(reinterpret_cast<char*>(text.data()), text.size()) << '\n';
}

void serve(const ibrelay::Address& address) {
  ibrelay::Listener listener(address);
  ibrelay::Connection client = listener.wait_for_request();
  const ibrelay::RegisteredSpan page =
      client.allocate(4096, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  client.post_receive({});  // A notification uses up a receive, but none of its memory.
  client.accept(ibrelay::RemoteMemory(page).encode());
  while (const auto notice = client.wait_for_message()) {
    print("written: ", page.subspan(notice->tag.value_or(0), notice->size));
  }
}

void write_and_read(const ibrelay::Address& address, std::string_view text) {
  ibrelay::Connection server(address);
  server.connect();
  constexpr std::uint32_t offset = 128;
  const auto place = ibrelay::RemoteMemory::decode(server.peer_data()).subspan(offset, text.size());

  const ibrelay::RegisteredSpan original = server.allocate(text.size());
  std::ranges::copy(std::as_bytes(std::span(text)), original.begin());
  server.write_and_notify(original, place, offset);

  const ibrelay::RegisteredSpan copy = server.allocate(text.size());
  server.read(copy, place);
  print("read back: ", copy);
}

int main(int argc, char** argv) try {
  const std::string_view role = argc > 1 ? argv[1] : "";
  if (!(role == "serve" && argc == 3) && !(role == "write" && argc == 4)) {
    throw std::runtime_error("arguments: serve HOST | write HOST TEXT");
  }
  const ibrelay::Address address = ibrelay::Address::resolve(argv[2], 7473).front();
  role == "serve" ? serve(address) : write_and_read(address, argv[3]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
