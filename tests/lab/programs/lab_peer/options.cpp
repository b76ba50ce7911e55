#include "options.hpp"

#include <algorithm>
#include <charconv>
#include <stdexcept>
#include <string>

namespace lab {

const std::string_view usage = R"(Usage: lab_peer serve|connect ADDRESS:PORT [OPTION]...

Sends messages both ways, and checks their content, order and immediate data, and the private data
of connect, accept and reject. The client's options decide the traffic of both ends.

connect:
  --connections N     how many to make (1); 0: until SIGTERM
  --concurrency N     how many may be open at once (all)
  --messages N        to send on each (100)
  --replies N         for the server to send on each (as many)
  --until-signal      both send until SIGTERM, then end in order
  --max-size BYTES    sizes are mixed from 0 to this (4096)
  --size BYTES        send this size instead; up to four are sent in rotation
  --pace MS           between messages
  --hold              stay connected until SIGTERM, instead of disconnecting at once
  --server-closes     the server is the one to disconnect
  --source ADDRESS
serve:
  --connections N     exit when so many have ended (0: at SIGTERM)
  --reject            reject every client
  --drop              disconnect every client as soon as it is connected
both:
  --wait              send nothing until SIGUSR2
  --stall N           the first N connections repost no receive until SIGUSR2
  --repost-delay MS   repost one receive in this time
  --depth N           sends in flight, and receives posted (16)
  --buffer-size BYTES of a receive (the largest message)
  --rnr-timer CODE    min_rnr_timer (14: 1.28 ms; 0: 655 ms)

Lines: listening; established; all-established; rejected; ended; corrupt; progress (on SIGUSR1);
done. The last two give the totals: established= rejected= whole= broken= corrupt= sent=
sent_bytes= received= received_bytes=, where only completed sends count.

Exit status: 0 every stream whole; 3 all intact, but some cut short or rejected; 1 corrupt or failed.
)";

namespace {

std::uint32_t to_number(std::string_view text) {
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) {
    throw std::invalid_argument("'" + std::string(text) + "' is not a number");
  }
  return value;
}

ibrelay::Address to_address(std::string_view host, std::uint32_t port) {
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  return ibrelay::Address::resolve(host, static_cast<std::uint16_t>(port)).front();
}

bool set_flag(Options& options, std::string_view name) {
  if (name == "--until-signal") {
    options.plan.messages = options.plan.replies = endless;
    return true;
  }
  const std::initializer_list<std::pair<std::string_view, bool*>> flags{
      {"--wait", &options.wait},
      {"--hold", &options.hold},
      {"--reject", &options.reject},
      {"--drop", &options.drop},
      {"--server-closes", &options.plan.server_closes}};
  for (const auto& [flag, target] : flags) {
    if (flag == name) return *target = true;
  }
  return false;
}

std::uint32_t& number_named(Options& options, std::string_view name) {
  const std::initializer_list<std::pair<std::string_view, std::uint32_t*>> numbers{
      {"--connections", &options.connections},
      {"--concurrency", &options.concurrency},
      {"--messages", &options.plan.messages},
      {"--max-size", &options.plan.max_size},
      {"--stall", &options.stall},
      {"--repost-delay", &options.repost_delay_ms},
      {"--depth", &options.depth},
      {"--buffer-size", &options.buffer_size},
      {"--rnr-timer", &options.rnr_timer}};
  for (const auto& [option, target] : numbers) {
    if (option == name) return *target;
  }
  throw std::invalid_argument("unknown option " + std::string(name));
}

}  // namespace

Options parse_options(std::span<char* const> arguments) {
  if (arguments.size() < 2) throw std::invalid_argument("give a role and an address");
  const std::string_view role = arguments[0];
  const std::string_view address = arguments[1];
  if (role != "serve" && role != "connect") throw std::invalid_argument("say serve or connect");

  Options options;
  Plan& plan = options.plan;
  options.is_client = role == "connect";
  options.connections = options.is_client ? 1 : 0;
  const std::size_t colon = address.rfind(':');
  options.address = to_address(address.substr(0, colon), to_number(address.substr(colon + 1)));

  std::optional<std::uint32_t> replies;
  for (std::size_t index = 2; index < arguments.size(); ++index) {
    const std::string_view name = arguments[index];
    if (set_flag(options, name)) continue;
    if (++index == arguments.size()) {
      throw std::invalid_argument(std::string(name) + " is unknown or needs a value");
    }
    const std::string_view value = arguments[index];
    if (name == "--source") {
      options.source = to_address(value, 0);
    } else if (name == "--replies") {
      replies = to_number(value);
    } else if (name == "--pace") {
      plan.pace_ms = static_cast<std::uint16_t>(to_number(value));
    } else if (name == "--size") {
      plan.sizes.at(plan.size_count++) = to_number(value);
    } else {
      number_named(options, name) = to_number(value);
    }
  }
  plan.replies = replies.value_or(plan.messages);
  if (plan.size_count > 0) plan.max_size = std::ranges::max(plan.sizes);
  if (plan.max_size > largest_message) throw std::invalid_argument("256 KiB is the largest size");
  if (options.connections == 0) options.connections = endless;
  return options;
}

}  // namespace lab
