#include "config/shared_keys.hpp"

#include <climits>

#include "config/addresses.hpp"
#include "config/subnets.hpp"
#include "config/ties.hpp"

namespace ibrelay::config {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_subnets = 4096;
constexpr std::uint64_t max_count = 1'000'000;

Key<Route> subnets_key(std::string_view name, std::vector<Subnet> Route::*member,
                       std::string_view help) {
  return {{.name = name, .help = help, .placeholder = "SUBNET", .list = true},
          [member](const Node& node, Route& route, Problems& problems) {
            route.*member = read_subnets(node, max_subnets, problems);
            if (member == &Route::allow && items_of(node, max_subnets).empty()) {
              throw BadValue("is empty; list the subnets that may connect");
            }
          },
          [member](const Route& route) { return show_subnets(route.*member); }};
}

}  // namespace

Key<Route> window_key() {
  return field<Route>("window", &Route::window, number_between(1, 16384),
                      "Messages that the relay holds, each way");
}

Keys<Route> client_keys() {
  const auto count = number_between(1, max_count);
  return {
      field<Route>("balance", &Route::balance,
                   word_among({"round-robin", "least-connections", "client-address"}),
                   "How a backend is chosen"),
      tie_key(),
      field<Route>("max_connections", &Route::max_connections, or_word("auto", count),
                   "Connections at once; auto is what memory allows"),
      field<Route>("max_connections_per_client", &Route::max_connections_per_client,
                   or_word("off", count), "Connections at once from one address"),
      field<Route>("max_connect_rate", &Route::max_connect_rate, or_word("off", count),
                   "New connections a second, from all clients together"),
      subnets_key("allow", &Route::allow, "Admit only clients in these subnets"),
      subnets_key("deny", &Route::deny, "Reject clients in these subnets, even if allowed"),
  };
}

Keys<Route> reliable_keys() {
  return {
      field<Route>("rnr_delay", &Route::rnr_delay, or_word("auto", duration_between(10us, 655ms)),
                   "A sender's pause when the window is full; auto follows the limits"),
      field<Route>("ack_timeout", &Route::ack_timeout, or_word("auto", duration_between(1ms, 60s)),
                   "How long the relay waits for an acknowledgement before it sends again"),
      field<Route>("close_timeout", &Route::close_timeout, duration_between(1ms, 24h),
                   "How long a closing connection may make no progress"),
      field<Route>("keepalive", &Route::keepalive, or_word("off", duration_between(1ms, 24h)),
                   "How often an idle connection's peers are probed"),
  };
}

Keys<Route> share_keys() {
  const auto key = [](std::string_view name, auto member, const auto& syntax, const char* help) {
    const auto place = [member](auto& route) -> auto& { return route.rate_limits.*member; };
    return field<Route>(name, place, or_word("off", syntax), help);
  };
  auto bandwidth = size_between(1024, 1ULL << 40);
  bandwidth.expected += ", in bytes a second";
  const auto rate = number_between(1, 1'000'000'000);
  return {
      key("max_bandwidth", &RateLimits::max_bandwidth, bandwidth,
          "Bytes a second, both ways and for all clients together"),
      key("max_rate", &RateLimits::max_rate, rate,
          "Messages or commands a second, counted likewise"),
      key("max_bandwidth_per_client", &RateLimits::max_bandwidth_per_client, bandwidth,
          "Bytes a second for one address"),
      key("max_rate_per_client", &RateLimits::max_rate_per_client, rate,
          "Messages or commands a second for one address"),
      key("weight", &RateLimits::weight, number_between(1, 100),
          "The route's part of a worker or port that is full"),
  };
}

Keys<Route> capture_keys() {
  return {
      field<Route>("capture", &Route::capture, path_or("off", PATH_MAX - 1),
                   "A pcap file to which every datagram is written"),
      field<Route>("capture_size", &Route::capture_size, size_between(8192, 1ULL << 40),
                   "The most that the capture file may hold"),
  };
}

Keys<Route> joined(std::initializer_list<Keys<Route>> parts) {
  Keys<Route> all;
  for (const Keys<Route>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

std::optional<Endpoint> read_source_address(const Node& node) {
  const std::string_view text = text_of(node, source_form);
  if (is_word(text, "auto")) return std::nullopt;
  Endpoint source = parse_host(text);
  source.origin = node.origin;
  return source;
}

}  // namespace ibrelay::config
