#pragma once

#include <deque>

#include "base/os/host.hpp"
#include "config/route_kind.hpp"
#include "kinds/messages/settings.hpp"
#include "kinds/staged/settings.hpp"
#include "peers/machine.hpp"
#include "worker/common/side.hpp"
#include "world/conversation.hpp"

namespace ibrelay::model {

inline constexpr std::string_view front_address = "198.18.0.1";
inline constexpr std::string_view front_address_ipv6 = "2001:db8::1";
inline constexpr std::string_view back_address = "198.19.0.1";
inline constexpr std::uint16_t first_route_port = 7471;
inline constexpr std::uint16_t server_port = 7000;

Address address_of(std::string_view host, std::uint16_t port = 0);
std::string native_address_of(const Port& port);
config::Endpoint endpoint_of(std::string_view host, std::uint16_t port = 0);
/// The host addresses of server and client number `index`, counting from zero.
std::string server_address(std::size_t index);
std::string client_address(std::size_t index);
config::Backend backend_of(std::size_t server);
/// Makes these ports one InfiniBand subnet, with LIDs from 1.
void make_subnet(unsigned subnet, std::initializer_list<Port*> ports);

/// The max_message_size of a messages route.
auto& message_size_of(auto& route) {
  return route.kind_settings.template as<kinds::messages::Settings>().max_message_size;
}
/// The limits of a staged route.
auto& limits_of(auto& route) {
  return route.kind_settings.template as<kinds::staged::Settings>().limits;
}

/// The path that IBRELAY_MODEL_DATA_PATH names, or verbs.
queues::DataPath default_data_path();

struct Layout {
  enum class Cabling : std::uint8_t { two_devices, two_ports, one_port };

  Cabling cabling = Cabling::two_devices;
  /// For the relay's devices, which are named "front" and "back".
  DeviceSpec device;
  /// Where one of the two is of another make.
  worker::PerSide<std::optional<Card>> other_cards;
  std::size_t servers = 1;
  /// Client addresses, up to 200 on each client machine.
  std::size_t clients = 1;
};

struct Dialling {
  /// Default: the first route.
  std::uint16_t port = first_route_port;
  std::string_view host = front_address;
  std::size_t client = 0;
  Duration delay{};
};

/// A fabric with the relay's host in the middle, and a configuration for it, but no relay yet.
///
///     clients 198.18.1.x -- front 198.18.0.1 [relay] back 198.19.0.1 -- servers 198.19.1.x
class Site {
 public:
  Site(std::uint64_t seed, const Layout& layout);

  /// Listens on the next port, and leads to every server. Its windows and slots are small.
  config::Route& add_route(std::string_view protocol = "messages");
  config::Route& route() { return config.routes.front(); }
  void start_listening(std::size_t server, std::string_view address = "0.0.0.0");

  /// Streams both ways. The streams' seeds are chosen here.
  Conversation& converse(Script client, Script server = {}, const Dialling& dialling = {});
  /// Staged traffic. For NVMe, the manners carry nvme_greeting() and nvme_welcome().
  Conversation& store(Workload workload, Manners client = {}, const Manners& server = {},
                      const Dialling& dialling = {});

  [[nodiscard]] std::vector<LogLine> logged(std::string_view message) const;
  /// The log line for the conversation's close. Throws unless there is exactly one.
  [[nodiscard]] const LogLine& close_of(const Conversation& conversation) const;
  [[nodiscard]] bool is_closed(const Conversation& conversation) const;
  /// The relay's QP towards a peer, or null.
  [[nodiscard]] ibv_qp* leg_to(const Peer& peer) const;
  /// That QP's attributes, such as its service level and traffic class. Throws if there is no QP.
  [[nodiscard]] ibv_qp_attr attributes_towards(const Peer& peer) const;

  Fabric fabric;
  Host& host;
  Port& front;
  Port& back;
  std::deque<Machine> clients;
  std::deque<Machine> servers;
  /// Starts with one route in messages mode.
  config::Config config{.spin = 2us, .data_path = default_data_path()};
  os::Host limits{.memory = std::uint64_t{64} << 30, .cpus = {0, 1, 2, 3}};
  std::deque<Conversation> conversations;
  /// Set it to 1 for servers to answer health checks, whose greetings carry no tag.
  std::uint32_t first_tag = 0;
  std::uint64_t checks_answered = 0;
  bool answers_null_calls = true;
  std::deque<LogLine> log_lines;

 protected:
  /// Every violation, lost message and leak, a line each. Call it once the relay is destroyed.
  std::vector<std::string> audit();

 private:
  [[nodiscard]] std::vector<const LogLine*> closes_of(const Conversation& conversation) const;
  Conversation& begin_conversation(Manners& client);
  Machine& machine_of(const Dialling& dialling);
  void dial(Conversation& conversation, Peer& client, const Dialling& dialling);

  std::ptrdiff_t descriptors_at_start_;
};

}  // namespace ibrelay::model
