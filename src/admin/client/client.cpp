#include "admin/client/client.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "admin/protocol/limits.hpp"
#include "admin/protocol/requests.hpp"
#include "admin/protocol/stream.hpp"
#include "base/os/descriptor.hpp"

namespace ibrelay::admin {
namespace {

constexpr std::size_t max_reply_bytes = std::size_t{1} << 30;

os::Descriptor connect_to_relay(const std::string& path) {
  os::Descriptor stream(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  const int code = connect_unix(stream.get(), path);
  if (code == ENOENT || code == ECONNREFUSED) {
    throw NoRelay(fmt::format(
        "no relay listens on {}; start one, or name its socket with --admin-socket", path));
  }
  if (code != 0) {
    throw Error(path, code,
                code == EACCES
                    ? "only the relay's user, and the service's group, may use it; try sudo"
                    : "check --admin-socket, and that the relay is not suspended");
  }
  return stream;
}

template <typename Value>
Aggregated<Value> aggregated(const Json& reply, const char* key) {
  return {reply.value(key, Value{}), reply.value("unresponsive", std::vector<std::uint64_t>())};
}

}  // namespace

Json Client::call(const Json& request, os::Duration timeout) const {
  const os::Descriptor stream = connect_to_relay(path_);
  send_all(stream.get(), to_line(request), timeout);
  const Received line = receive_until(stream.get(), "\n", max_reply_bytes, timeout);
  Json reply = Json::parse(line.text, nullptr, /*allow_exceptions=*/false);
  if (!reply.is_object()) {
    throw std::runtime_error(fmt::format("no answer from a relay on {}; see its log", path_));
  }
  if (reply.value("bad_input", false)) throw std::invalid_argument(reply.value("error", ""));
  if (reply.contains("error")) throw std::runtime_error(reply.value("error", ""));
  return reply;
}

std::shared_ptr<const Json> Client::status(bool with_connections) const {
  return std::make_shared<const Json>(
      call({{"command", "status"}, {"connections", with_connections}}));
}

RunningSettings Client::settings() const {
  const Json reply = call({{"command", "settings"}});
  RunningSettings running{reply.at("yaml"), {.path = reply.at("path")}};
  for (const Json& flag : reply.at("flags"))
    running.source.flags.push_back({flag.at(0), flag.at(1)});
  return running;
}

std::vector<std::string> Client::reload() const {
  return call({{"command", "reload"}}).at("needs_restart");
}

std::optional<std::string> Client::not_ready_reason() const {
  constexpr std::chrono::seconds timeout{10};
  const Json reply = call({{"command", "ready"}}, timeout);
  if (reply.at("ready") == true) return std::nullopt;
  return reply.value("obstacle", "");
}

Aggregated<std::uint64_t> Client::drain(const Selection& what,
                                        std::optional<os::Duration> deadline) const {
  Json request = request_about("drain", what);
  if (deadline) request["deadline_seconds"] = os::in_seconds(*deadline);
  return aggregated<std::uint64_t>(call(request), "remaining");
}

Aggregated<std::uint64_t> Client::remaining(const Selection& what) const {
  return aggregated<std::uint64_t>(call(request_about("remaining", what)), "remaining");
}

Aggregated<bool> Client::resume(const Selection& what) const {
  return aggregated<bool>(call(request_about("resume", what)), "still_draining");
}

Aggregated<bool> Client::close(std::uint64_t id) const {
  return aggregated<bool>(call({{"command", "close"}, {"id", id}}), "found");
}

Aggregated<std::uint64_t> Client::close(const Selection& what) const {
  return aggregated<std::uint64_t>(call(request_about("close", what)), "closing");
}

Aggregated<Limited> Client::limit(const control::RuntimeLimit& wanted) const {
  const Json reply = call(limit_request("limit", wanted));
  const auto [held, unresponsive] = aggregated<std::uint64_t>(reply, "held");
  return {{held, reply.value("overridden", std::uint64_t{0})}, unresponsive};
}

Aggregated<bool> Client::unlimit(const control::RuntimeLimit& scope) const {
  return aggregated<bool>(call(limit_request("unlimit", scope)), "found");
}

Upgraded Client::upgrade(std::optional<os::Duration> deadline) const {
  Json request = {{"command", "upgrade"}};
  if (deadline) request["deadline_seconds"] = os::in_seconds(*deadline);
  const Json reply = call(request);
  return {reply.at("pid"), reply.at("version"), reply.at("old_engines")};
}

}  // namespace ibrelay::admin
