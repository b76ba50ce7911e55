#include "ibrelay/connection.hpp"

#include <poll.h>

#include <algorithm>
#include <future>

#include "fabric/fabric.hpp"
#include "support/catch.hpp"

namespace ibrelay {
namespace {

using namespace std::chrono_literals;
using State = Connection::State;

constexpr unsigned every_access =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr ConnectionOptions shallow{.depths = {.send = 4, .receive = 3}};

auto has_code(int code) {
  return Catch::Matchers::Predicate<Error>(
      [code](const Error& error) { return error.code() == code; });
}

bool becomes_readable(int descriptor, std::chrono::milliseconds patience = 60s) {
  pollfd entry{.fd = descriptor, .events = POLLIN};
  return poll(&entry, 1, static_cast<int>(patience.count())) == 1;
}

/// One host with one device. It checks that a test breaks no rule and releases everything.
struct OneDevice {
  OneDevice() { fabric.add_device(host, {.name = "dev0"}, "192.0.2.1"); }
  ~OneDevice() {
    CHECK_THAT(fabric.take_violations(), Catch::Matchers::Equals(std::vector<std::string>()));
    CHECK_THAT(fabric.leaks(host), Catch::Matchers::Equals(std::vector<std::string>()));
  }

  model::Fabric fabric{1};
  model::Host& host = fabric.add_host();
  model::Runner runner{fabric};
  Address address = Address::resolve("192.0.2.1", 7471).front();
};

/// A client's request has reached the server, and waits for an answer.
struct Requested : OneDevice {
  Listener listener{address, shallow};
  Connection client{address, shallow};
  std::vector<std::byte> greeting{56, std::byte{7}};
  std::future<void> connecting =
      std::async(std::launch::async, [this] { client.connect(greeting); });
  Connection server = listener.wait_for_request(60s);
};

struct Opened : Requested {
  Opened() {
    server.accept();
    connecting.get();
  }
};

TEST_CASE_METHOD(Requested, "private data crosses with a request and its acceptance") {
  CHECK(std::ranges::equal(server.peer_data(), greeting));
  std::vector answer(197, std::byte{9});
  CHECK_THROWS_WITH(server.accept(answer), ContainsSubstring("at most 196 bytes"));
  answer.pop_back();
  server.accept(answer);
  connecting.get();
  CHECK(std::ranges::equal(client.peer_data(), answer));
  CHECK(client.state() == State::open);
  CHECK_THROWS_WITH(server.accept(), ContainsSubstring("once"));
}

TEST_CASE_METHOD(Requested, "a refusal carries its private data") {
  const std::vector reason(148, std::byte{3});
  server.reject(reason);
  CHECK_THROWS_WITH(connecting.get(), ContainsSubstring("192.0.2.1:7471 rejected the request"));
  CHECK(std::ranges::equal(client.peer_data(), reason));
}

TEST_CASE_METHOD(Requested, "closing a request refuses it") {
  server.close();
  CHECK_THROWS_MATCHES(connecting.get(), Error, has_code(ECONNREFUSED));
}

TEST_CASE_METHOD(OneDevice, "a connect says why it failed") {
  CHECK_THROWS_WITH(Connection(address).connect(),
                    ContainsSubstring("check that a server listens"));
  CHECK_THROWS_WITH(Connection(address).connect(std::vector<std::byte>(57)),
                    ContainsSubstring("56 bytes"));
  Listener silent(address);
  CHECK_THROWS_MATCHES(silent.wait_for_request(1ms), Error, has_code(ETIMEDOUT));
  CHECK_THROWS_MATCHES(Connection(address, {.timeout = 500ms}).connect(), Error,
                       has_code(ETIMEDOUT));
}

TEST_CASE_METHOD(Opened, "a full queue refuses a post and loses nothing") {
  for (std::uint64_t id = 0; id < 3; ++id) server.post_receive({}, id);
  CHECK_THROWS_MATCHES(server.post_receive({}), Error, has_code(ENOBUFS));
  for (int send = 0; send < 4; ++send) client.post_send({});
  for (std::uint64_t id = 0; id < 3; ++id)
    CHECK(server.wait_for_message(60s).value_or(Message{9}).id == id);

  // Those sends have left, but their completions still hold their places.
  CHECK_THROWS_WITH(client.post_send({}), ContainsSubstring("poll its completions"));
  CHECK(client.send_room() == 0);
  server.post_receive({});
  client.wait_for_sends();
  CHECK(client.send_room() == 4);
  CHECK(server.wait_for_message(60s).has_value());
}

TEST_CASE_METHOD(Opened, "a request that the library refuses takes no place") {
  const RegisteredSpan huge(ibv_mr{.length = (std::size_t{1} << 32) + 1});
  CHECK_THROWS_MATCHES(client.post_send(huge), Error, has_code(EMSGSIZE));
  const RemoteMemory remote(server.allocate(16, every_access));
  CHECK_THROWS_MATCHES(client.write(client.allocate(17), remote), Error, has_code(ERANGE));
  CHECK_THROWS_MATCHES(client.read(client.allocate(17), remote), Error, has_code(ERANGE));
  CHECK_THROWS_WITH(client.fetch_add(remote.subspan(4, 8), 1), ContainsSubstring("align"));
  CHECK(client.send_room() == 4);
  CHECK(client.fetch_add(remote, 1) == 0);
}

TEST_CASE_METHOD(Opened, "either end can use the other's memory") {
  const bool client_acts = GENERATE(true, false);
  Connection& actor = client_acts ? client : server;
  Connection& owner = client_acts ? server : client;
  const RegisteredSpan lent = owner.allocate(64, every_access);
  const RemoteMemory remote(lent);

  CHECK(actor.fetch_add(remote, 0x1ff) == 0);
  CHECK(actor.compare_swap(remote, 5, 6) == 0x1ff);
  CHECK(actor.masked_fetch_add(remote, 1, 0x80) == 0x1ff);
  CHECK(actor.masked_compare_swap(remote, {0x100, 0xf00}, {0x2a, 0xff}) == 0x100);
  CHECK(actor.compare_swap(remote, 0x12a, 0) == 0x12a);

  const RegisteredSpan ones = actor.allocate(10);
  std::ranges::fill(ones, std::byte{1});
  owner.post_receive({}, 77);
  actor.write(ones, remote.subspan(10, 10));
  actor.write_and_notify(ones, remote.subspan(54, 10), 0x01020304);
  const Message notice = owner.wait_for_message(60s).value_or(Message{});
  CHECK((notice.id == 77 && notice.size == 10 && notice.is_write && notice.tag == 0x01020304U));
  CHECK(std::ranges::count(lent, std::byte{1}) == 20);

  const RegisteredSpan copy = actor.allocate(64);
  actor.read(copy, remote);
  CHECK(std::ranges::equal(copy, lent));
}

TEST_CASE_METHOD(Opened, "a forbidden access closes the connection, with a reason") {
  const RemoteMemory read_only(server.allocate(8, IBV_ACCESS_REMOTE_READ));
  CHECK_THROWS_WITH(
      client.write(client.allocate(8), read_only),
      StartsWith("write: ") && ContainsSubstring("registered with the access needed"));
  CHECK(client.state() == State::closed);
  CHECK_FALSE(server.wait_for_message(60s).has_value());
}

TEST_CASE_METHOD(Opened, "a message too large for its receive fails both ends") {
  server.post_receive(server.allocate(8));
  CHECK_THROWS_WITH(client.send(client.allocate(9)),
                    ContainsSubstring("exceed the peer's receive"));
  CHECK_THROWS_WITH(server.wait_for_message(60s),
                    ContainsSubstring("as large as the largest message"));
}

TEST_CASE_METHOD(Opened, "messages sent before a close still arrive") {
  for (int receive = 0; receive < 3; ++receive) server.post_receive(server.allocate(8));
  CHECK_THROWS_MATCHES(server.wait_for_message(1ms), Error, has_code(ETIMEDOUT));
  client.send(client.allocate(5));
  client = Connection(address);
  while (server.update() != State::closed) REQUIRE(becomes_readable(server.descriptor()));
  CHECK(server.wait_for_message(60s).value_or(Message{}).size == 5);
  CHECK_FALSE(server.wait_for_message(60s).has_value());
  CHECK_THROWS_MATCHES(server.send({}), Error, has_code(ECONNRESET));
}

TEST_CASE_METHOD(Opened, "the descriptor is readable only when something has happened") {
  server.post_receive({});
  server.arm();
  CHECK_FALSE(becomes_readable(server.descriptor(), 0ms));
  client.send({});
  CHECK(becomes_readable(server.descriptor()));
  server.arm();
  CHECK_FALSE(becomes_readable(server.descriptor(), 0ms));
  client.close();
  CHECK(becomes_readable(server.descriptor()));
}

TEST_CASE_METHOD(OneDevice, "a send that nobody takes times out and closes the connection") {
  Listener listener(address, {.timeout = 50ms});
  Connection client(address);
  auto connecting = std::async(std::launch::async, [&] { client.connect(); });
  Connection server = listener.wait_for_request(60s);
  server.start_accept();
  connecting.get();
  CHECK_THROWS_WITH(server.send({}), ContainsSubstring("check that the peer posts receives"));
  CHECK(server.state() == State::closed);
}

}  // namespace
}  // namespace ibrelay
