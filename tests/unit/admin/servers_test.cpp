#include <sys/socket.h>
#include <sys/stat.h>

#include <fstream>
#include <future>

#include "admin/client/client.hpp"
#include "admin/server/frontend.hpp"
#include "admin/server/systemd.hpp"
#include "admin/status/ports.hpp"
#include "sample_status.hpp"
#include "support/catch.hpp"

namespace ibrelay::admin {
namespace {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

struct Scratch {
  Scratch() {
    std::string pattern = fs::temp_directory_path() / "ibrelay-test-XXXXXX";
    folder = mkdtemp(pattern.data());
    socket = folder / "admin.sock";
  }
  ~Scratch() { fs::remove_all(folder); }

  fs::path folder;
  std::string socket;
};

os::Descriptor bound_at(const std::string& path, int type) {
  os::Descriptor bound(socket(AF_UNIX, type, 0), "socket");
  const sockaddr_un address = unix_address(path);
  REQUIRE(bind(bound.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0);
  return bound;
}

os::Descriptor connected_to(const std::string& path) {
  os::Descriptor stream(socket(AF_UNIX, SOCK_STREAM, 0), "socket");
  REQUIRE(connect_unix(stream.get(), path) == 0);
  return stream;
}

os::Descriptor connected_to(const Address& address) {
  os::Descriptor stream(socket(address.family(), SOCK_STREAM, 0), "socket");
  REQUIRE(connect(stream.get(), address.get(), sizeof(sockaddr_storage)) == 0);
  return stream;
}

template <typename Place>
std::string reply_from(const Place& place, const std::string& request,
                       const char* delimiter = "\n") {
  const os::Descriptor stream = connected_to(place);
  send_all(stream.get(), request, 60s);
  return receive_until(stream.get(), delimiter, 1U << 20, 60s).text;
}

TEST_CASE_METHOD(Scratch, "the socket is for its owner and group, whatever the umask") {
  const mode_t usual = umask(0);
  std::optional<SocketFile> file(std::in_place, socket);
  CHECK(umask(usual) == 0);
  CHECK(fs::status(socket).permissions() == fs::perms(0600));
  file.reset();
  CHECK_FALSE(fs::exists(socket));
}

TEST_CASE_METHOD(Scratch, "only a stale socket is replaced") {
  SECTION("stale") {
    bound_at(socket, SOCK_STREAM);
    const SocketFile file(socket);
    CHECK(connected_to(socket));
  }
  SECTION("live") {
    const SocketFile file(socket);
    CHECK_THROWS_WITH(SocketFile(socket), ContainsSubstring("another program listens"));
    CHECK(connected_to(socket));
  }
  SECTION("no socket") {
    std::ofstream(socket) << "precious";
    CHECK_THROWS_WITH(SocketFile(socket), ContainsSubstring("not a socket"));
    CHECK(fs::file_size(socket) == 8);
  }
}

TEST_CASE_METHOD(Scratch, "a malformed request is refused, and the next is answered") {
  samples::FixedService service;
  log::Log log({}, [](std::string_view) {});
  const Frontend frontend({.admin_socket = socket}, service, log);
  const std::string deep = R"({"command":)" + std::string(4000, '[') + std::string(4000, ']') + '}';
  for (const std::string& request : std::vector<std::string>{
           "", "status", "[]", "{}", R"({"command":7})", "\xff", deep, std::string(20'000, ' ')}) {
    CHECK_THAT(reply_from(socket, request + '\n'), ContainsSubstring(R"("bad_input":true)"));
  }
  CHECK(*Client(socket).status() == service.reply);
  CHECK_THROWS_AS(Client(folder / "other.sock").status(), NoRelay);
}

TEST_CASE_METHOD(Scratch, "the server adds the slow side to the status") {
  samples::FixedService service;
  service.reply["routes"][0]["from_server"]["blocked"] = 1;
  log::Log log({}, [](std::string_view) {});
  const Frontend frontend({.admin_socket = socket}, service, log);
  CHECK(Client(socket).status()->at("routes").at(0).at("slow_side") == "client");
}

TEST_CASE_METHOD(Scratch, "neither silent callers nor a slow answer hold up the next caller") {
  std::promise<void> begun;
  std::promise<void> release;
  const auto respond = [&](const Received& request) {
    if (request.text == "slow\n") {
      begun.set_value();
      release.get_future().wait_for(60s);
    }
    return request.text;
  };
  const SocketFile file(socket);
  const RequestServer server(file.fd(), {.delimiters = {"\n"}, .timeout = 1h, .respond = respond});
  const os::Descriptor slow = connected_to(socket);
  send_all(slow.get(), "slow\n", 60s);
  begun.get_future().wait();
  std::vector<os::Descriptor> silent(2 * RequestServer::max_callers);
  for (os::Descriptor& caller : silent) caller = connected_to(socket);

  CHECK(reply_from(socket, "quick\n") == "quick\n");
  CHECK(receive_until(silent.front().get(), "\n", 1, 60s).outcome == Received::Outcome::closed);
  release.set_value();
  CHECK(receive_until(slow.get(), "\n", 9, 60s).text == "slow\n");
}

TEST_CASE_METHOD(Scratch, "an unfinished request runs out of time") {
  const SocketFile file(socket);
  const auto respond = [](const Received& request) {
    return request.outcome == Received::Outcome::too_slow ? "late\n" : "in time\n";
  };
  const RequestServer server(file.fd(),
                             {.delimiters = {"\n"}, .timeout = 20ms, .respond = respond});
  const os::Descriptor stream = connected_to(socket);
  CHECK(receive_until(stream.get(), "\n", 9, 60s).text == "late\n");
}

TEST_CASE("HTTP answers to addresses and its own names, and not to one that a web page chose") {
  samples::FixedService service;
  const HttpServer server(Address::from_numeric("127.0.0.1", 0).value(), service,
                          {"Relay.Example"});
  const auto reply_to = [&](const std::string& header) {
    return reply_from(server.address(), "GET /status.json HTTP/1.1\r\n" + header + "\r\n\r\n",
                      "\r\n\r\n");
  };
  for (const char* header : {"Host: 127.0.0.1:9471", "Host: [::1]:9471", "Host: localhost",
                             "host:relay.example.:80", "Accept: */*"}) {
    CHECK_THAT(reply_to(header), StartsWith("HTTP/1.1 200"));
  }
  for (const char* header : {"Host: other.example:9471", "HOST: localhost.other.example",
                             "Host: 127.0.0.1.other.example", "Host: relay.example.other"}) {
    CHECK_THAT(reply_to(header), StartsWith("HTTP/1.1 421"));
  }
}

TEST_CASE("HTTP takes lines that end in a bare line feed, and still checks their Host") {
  samples::FixedService service;
  const HttpServer server(Address::from_numeric("127.0.0.1", 0).value(), service);
  const auto head_of = [&](const std::string& request) {
    return reply_from(server.address(), request, "\r\n\r\n");
  };
  CHECK_THAT(head_of("GET /healthz HTTP/1.0\n\n"), StartsWith("HTTP/1.1 200"));
  CHECK_THAT(head_of("GET /healthz\nHTTP/1.0\n\n"), StartsWith("HTTP/1.1 400"));
  CHECK_THAT(head_of("GET /healthz HTTP/1.0\n\nHost: other.example\r\n\r\n"),
             StartsWith("HTTP/1.1 200"));
  const std::string first = GENERATE("\n", "\r\n");
  const std::string second = GENERATE("\n", "\r\n");
  const std::string last = GENERATE("\n", "\r\n");
  const auto request_for = [&](const std::string& host) {
    return "GET /healthz HTTP/1.1" + first + "Host: " + host + second + last;
  };
  CHECK_THAT(head_of(request_for("localhost")), StartsWith("HTTP/1.1 200"));
  CHECK_THAT(head_of(request_for("other.example")), StartsWith("HTTP/1.1 421"));
}

TEST_CASE("HTTP only reads, and bounds a request") {
  samples::FixedService service;
  const HttpServer server(Address::from_numeric("127.0.0.1", 0).value(), service);
  const auto head_of = [&](const std::string& request) {
    return reply_from(server.address(), request + "\r\n\r\n", "\r\n\r\n");
  };
  CHECK_THAT(head_of("GET /healthz?probe=1 HTTP/1.0"), StartsWith("HTTP/1.1 200"));
  CHECK_THAT(head_of("HEAD / HTTP/1.1"), ContainsSubstring("text/html"));
  CHECK_THAT(head_of("GET /../etc/passwd HTTP/1.1"), StartsWith("HTTP/1.1 404"));
  CHECK_THAT(head_of("POST / HTTP/1.1\r\nContent-Length: 999999999"), StartsWith("HTTP/1.1 405"));
  CHECK_THAT(head_of("nonsense"), StartsWith("HTTP/1.1 400"));
  CHECK_THAT(head_of("GET /" + std::string(9000, 'a')), StartsWith("HTTP/1.1 431"));
  CHECK_THAT(head_of("GET /healthz HTTP/1.1\r\nRange: bytes=0-,0-,0-\r\nAccept-Encoding: br"),
             ContainsSubstring("Content-Length: 3\r\n"));
  CHECK_THROWS_WITH(HttpServer(server.address(), service), ContainsSubstring("set http to"));
}

TEST_CASE_METHOD(Scratch, "systemd hears that a start is done even while it waits for an address") {
  const os::Descriptor systemd = bound_at(socket, SOCK_DGRAM);
  setenv("NOTIFY_SOCKET", socket.c_str(), 1);
  const auto received = [&] { return receive_until(systemd.get(), "\n", 99, 500ms).text; };
  const os::TimePoint start;
  SystemdNotifier notifier(start);
  const os::TimePoint due = notifier.report(false, false, start);
  CHECK(due == start + SystemdNotifier::start_timeout);
  CHECK(received().empty());
  CHECK(notifier.report(false, false, due) == os::never);
  CHECK(received() == "READY=1\n");
  notifier.report(false, false, due);
  CHECK(received().empty());
  notifier.report(false, true, due);
  CHECK(received() == "STOPPING=1\n");
  unsetenv("NOTIFY_SOCKET");
}

TEST_CASE_METHOD(Scratch, "a port's errors are told from its back-pressure and its traffic") {
  CHECK(read_port_health(folder).state == "missing");
  std::ofstream(folder / "state") << "4: ACTIVE\n";
  for (const char* name :
       {"counters/symbol_error", "counters/port_rcv_data", "hw_counters/rnr_nak_retry_err",
        "hw_counters/out_of_buffer", "hw_counters/ack_deferred"}) {
    fs::create_directory((folder / name).parent_path());
    std::ofstream(folder / name) << "3\n";
  }
  using Counters = std::map<std::string, std::uint64_t>;
  const PortHealth port = read_port_health(folder);
  CHECK(port.state == "active");
  CHECK(port.errors == Counters{{"symbol_error", 3}});
  CHECK(port.congestion == Counters{{"out_of_buffer", 3}, {"rnr_nak_retry_err", 3}});
}

}  // namespace
}  // namespace ibrelay::admin
