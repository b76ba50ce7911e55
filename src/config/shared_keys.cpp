#include "config/shared_keys.hpp"

#include <fmt/core.h>

#include "config/addresses.hpp"
#include "config/client_limits.hpp"
#include "config/subnets.hpp"
#include "config/text.hpp"
#include "config/ties.hpp"
#include "config/units.hpp"

namespace ibrelay::config {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_subnets = 4096;
constexpr std::uint64_t max_count = 1'000'000;

Key<Route> subnets_key(std::string_view name, std::vector<Subnet> Route::*member,
                       std::string_view help) {
  return {{.name = name,
           .help = help,
           .placeholder = "SUBNET",
           .expected = fmt::format("a list of up to {} subnets or addresses", max_subnets),
           .list = true},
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
  return field<Route>(
      "window", &Route::window, number_between(1, 16384),
      "How many messages or requests the relay can hold in each direction of a connection");
}

Keys<Route> client_keys() {
  const auto count = number_between(1, max_count);
  return {
      field<Route>("balance", &Route::balance,
                   word_among({"round-robin", "least-connections", "client-address"}),
                   "How the relay chooses a backend for a new connection"),
      tie_key(),
      field<Route>("max_connections", &Route::max_connections, or_word("auto", count),
                   "The most connections that the route may have at once. `auto` is as many as "
                   "memory allows"),
      field<Route>("max_connections_per_client", &Route::max_connections_per_client,
                   or_word("off", count),
                   "The most connections that one client address may have at once"),
      field<Route>("max_connect_rate", &Route::max_connect_rate, or_word("off", count),
                   "The most new connections in a second, from all clients together"),
      with_default_text(
          "everyone, but `nvme-of`, `nfs`, `iser`, `tunnel`, `tcp` and `udp` require it",
          subnets_key("allow", &Route::allow, "The only clients that may connect")),
      subnets_key("deny", &Route::deny,
                  "The clients that are rejected, even if `allow` covers them"),
  };
}

Keys<Route> reliable_keys() {
  return {
      field<Route>("rnr_delay", &Route::rnr_delay, or_word("auto", duration_between(10us, 655ms)),
                   "How long a sender pauses after it has found the window full (the RNR timer). "
                   "`auto` is 60 µs, or longer under a rate limit"),
      field<Route>("ack_timeout", &Route::ack_timeout, or_word("auto", duration_between(1ms, 60s)),
                   "How long the relay waits for an acknowledgement before each of its seven "
                   "retransmissions. `auto` is 1.07 s, or an InfiniBand path's own timeout if that "
                   "is longer, up to 17 s"),
      field<Route>(
          "close_timeout", &Route::close_timeout, duration_between(1ms, 24h),
          "How long a closing connection may deliver nothing, or wait for staged requests"),
      field<Route>("keepalive", &Route::keepalive, or_word("off", duration_between(1ms, 24h)),
                   "How often the relay probes the peers of an idle connection. On RDMA the probe "
                   "is an empty write, so use `off` if a peer's QP forbids those"),
  };
}

Syntax<std::uint64_t> bandwidth_syntax() { return bandwidth_between(1024, 1ULL << 40); }

Syntax<std::uint64_t> rate_syntax() {
  Syntax<std::uint64_t> syntax = number_between(1, 1'000'000'000);
  syntax.parse = [parse = syntax.parse](std::string_view text) {
    if (!parse_number(text) && lower_case(text).find('b') != std::string::npos &&
        parse_bandwidth(text)) {
      throw BadValue(
          fmt::format("{} is a bandwidth, but this counts messages or commands; give it as the "
                      "limit on bandwidth",
                      quote(text)));
    }
    return parse(text);
  };
  return syntax;
}

Keys<Route> share_keys() {
  const auto key = [](std::string_view name, auto member, const auto& syntax, const char* help) {
    const auto place = [member](auto& route) -> auto& { return route.rate_limits.*member; };
    return field<Route>(name, place, or_word("off", syntax), help);
  };
  const auto bandwidth = bandwidth_syntax();
  const auto rate = rate_syntax();
  return {
      key("max_bandwidth", &RateLimits::max_bandwidth, bandwidth,
          "The most bandwidth, for both directions and all clients together. A storage "
          "command is charged the full length of its buffers"),
      key("max_rate", &RateLimits::max_rate, rate,
          "The most messages in a second, for both directions and all clients together. A staged "
          "route counts commands, and a tunnel counts requests"),
      key("max_bandwidth_per_client", &RateLimits::max_bandwidth_per_client, bandwidth,
          "The most bandwidth for one client address"),
      key("max_rate_per_client", &RateLimits::max_rate_per_client, rate,
          "The most messages or commands in a second for one client address"),
      client_limits_key(),
      key("weight", &RateLimits::weight, number_between(1, 100),
          "The route's share of a full port. Once any route has a weight, the routes without one "
          "count as 1"),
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

Endpoint read_callbacks_from(const Node& node) {
  Endpoint own = parse_host(text_of(node, callbacks_form));
  if (!own.address || is_wildcard(own)) {
    throw BadValue("is not one numeric address; give the one that clients dial");
  }
  own.origin = node.origin;
  return own;
}

}  // namespace ibrelay::config
