#include "world/site.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <poll.h>

#include <stdexcept>

#include "fabric/signal.hpp"
#include "peers/checked_server.hpp"

namespace ibrelay::model {
namespace {

constexpr std::size_t clients_per_machine = 200;
/// The end of a client's private data names its conversation. No protocol uses these bytes.
constexpr std::size_t tag_offset = 52;

/// Descriptors are given out lowest first, so a leak shows among the low ones.
std::ptrdiff_t descriptors_outside_fabric() {
  std::array<pollfd, 512> all{};
  for (int number = 0; pollfd & entry : all) entry.fd = number++;
  poll(all.data(), all.size(), 0);
  return std::ranges::count_if(all, [](pollfd entry) { return entry.revents != POLLNVAL; }) -
         Signal::open_count();
}

/// A request between GIDs does not tell the client's port.
std::string logged_address_of(const Peer& client) {
  const Address& address = client.local_address();
  return (address.family() == AF_IB ? address.with_port(0) : address).to_string();
}

Port& add_front(Fabric& fabric, Host& host, const Layout& layout) {
  DeviceSpec spec = layout.device;
  spec.name = "front";
  spec.card = layout.other_cards.client.value_or(spec.card);
  spec.ports = layout.cabling == Layout::Cabling::two_ports ? 2 : 1;
  Port& port = fabric.add_device(host, spec, front_address).port();
  fabric.add_address(port, front_address_ipv6);
  return port;
}

Port& add_back(Fabric& fabric, Port& front, const Layout& layout) {
  DeviceSpec spec = layout.device;
  spec.name = "back";
  spec.card = layout.other_cards.server.value_or(spec.card);
  Port& port = layout.cabling == Layout::Cabling::two_devices
                   ? fabric.add_device(*front.device->host, spec).port()
                   : front.device->ports.back();
  fabric.add_address(port, back_address);
  return port;
}

}  // namespace

queues::DataPath default_data_path() {
  const char* wanted = std::getenv("IBRELAY_MODEL_DATA_PATH");
  if (wanted == nullptr) return queues::DataPath::verbs;
  if (wanted == name_of(queues::DataPath::mlx5) && default_card().name == model::mlx5.name)
    return queues::DataPath::mlx5;
  throw std::invalid_argument("IBRELAY_MODEL_DATA_PATH must be mlx5, as must IBRELAY_MODEL_CARD");
}

Address address_of(std::string_view host, std::uint16_t port) {
  return Address::from_numeric(host, port).value();
}

std::string native_address_of(const Port& port) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(AF_INET6, port.gids.front().value().data(), text.data(), text.size());
  return std::string("gid:") + text.data();
}

config::Endpoint endpoint_of(std::string_view host, std::uint16_t port) {
  return {std::string(host), port, address_of(host, port)};
}

std::string server_address(std::size_t index) { return fmt::format("198.19.1.{}", index + 1); }

std::string client_address(std::size_t index) {
  return fmt::format("198.18.{}.{}", index / clients_per_machine + 1,
                     index % clients_per_machine + 1);
}

config::Backend backend_of(std::size_t server) {
  return {fmt::format("server{}", server), endpoint_of(server_address(server), server_port)};
}

void make_subnet(unsigned subnet, std::initializer_list<Port*> ports) {
  for (std::uint16_t lid = 0; Port * port : ports) {
    port->subnet = subnet;
    port->lid = ++lid;
  }
}

Site::Site(std::uint64_t seed, const Layout& layout)
    : fabric(seed),
      host(fabric.add_host()),
      front(add_front(fabric, host, layout)),
      back(add_back(fabric, front, layout)),
      descriptors_at_start_(descriptors_outside_fabric()) {
  for (std::size_t index = 0; index < layout.clients; ++index) {
    if (index % clients_per_machine == 0) clients.emplace_back(fabric, DeviceSpec{"client"}, "");
    fabric.add_address(clients.back().port(), client_address(index));
  }
  fabric.add_address(clients.front().port(), "2001:db8::2");
  for (std::size_t index = 0; index < layout.servers; ++index) {
    servers.emplace_back(fabric, DeviceSpec{"server"}, server_address(index));
    start_listening(index);
  }
  add_route();
}

config::Route& Site::add_route(std::string_view protocol) {
  const auto port = static_cast<std::uint16_t>(first_route_port + config.routes.size());
  config::Route route = config::route_of(protocol, endpoint_of(front_address, port));
  route.name = fmt::format("route{}", config.routes.size());
  route.window = 8;
  for (std::size_t index = 0; index < servers.size(); ++index) {
    route.backends.push_back(backend_of(index));
  }
  if (protocol == "messages") message_size_of(route) = 256;
  if (protocol == "nvme-of") limits_of(route) = {16 * 1024UL, 4, 8, 8 * 1024};
  return config.routes.emplace_back(std::move(route));
}

void Site::start_listening(std::size_t server, std::string_view address) {
  Machine& machine = servers.at(server);
  machine.listen(address_of(address, server_port),
                 [this, &machine](std::span<const std::byte> greeting) -> Peer& {
                   std::uint32_t tag = 0;
                   std::memcpy(&tag, &greeting[tag_offset], sizeof(tag));
                   if (tag < first_tag) {
                     ++checks_answered;
                     return machine.add<CheckedServer>(answers_null_calls);
                   }
                   Conversation& conversation = conversations.at(tag - first_tag);
                   return *conversation.servers.emplace_back(&conversation.make_server(machine));
                 });
}

Conversation& Site::begin_conversation(Manners& client) {
  const auto tag = static_cast<std::uint32_t>(conversations.size() + first_tag);
  client.greeting.resize(std::max(client.greeting.size(), tag_offset + sizeof(tag)));
  std::memcpy(&client.greeting[tag_offset], &tag, sizeof(tag));
  return conversations.emplace_back(Conversation{.number = tag - first_tag});
}

Machine& Site::machine_of(const Dialling& dialling) {
  return clients.at(dialling.client / clients_per_machine);
}

void Site::dial(Conversation& conversation, Peer& client, const Dialling& dialling) {
  conversation.client = &client;
  const bool usual = dialling.host == front_address;
  client.dial(address_of(dialling.host, dialling.port),
              usual ? address_of(client_address(dialling.client)) : Address(), dialling.delay);
}

Conversation& Site::converse(Script client, Script server, const Dialling& dialling) {
  const Lock lock;
  Conversation& conversation = begin_conversation(client.manners);
  client.sends.seed = fabric.random().next();
  server.sends.seed = fabric.random().next();
  conversation.client_messages = client.sends.count;
  conversation.server_messages = server.sends.count;
  conversation.make_server = [server, expected = client.sends](Machine& machine) -> Peer& {
    return machine.add<StreamPeer>(server, expected);
  };
  dial(conversation, machine_of(dialling).add<StreamPeer>(client, server.sends), dialling);
  return conversation;
}

Conversation& Site::store(Workload workload, Manners client, const Manners& server,
                          const Dialling& dialling) {
  const Lock lock;
  Conversation& conversation = begin_conversation(client);
  workload.seed = fabric.random().next();
  conversation.client_messages = conversation.server_messages = workload.commands;
  conversation.make_server = [server, workload](Machine& machine) -> Peer& {
    return machine.add<StorageServer>(server, workload);
  };
  dial(conversation, machine_of(dialling).add<StorageClient>(client, workload), dialling);
  return conversation;
}

std::vector<LogLine> Site::logged(std::string_view message) const {
  std::vector<LogLine> found;
  for (const LogLine& line : log_lines) {
    if (line.message == message) found.push_back(line);
  }
  return found;
}

std::vector<const LogLine*> Site::closes_of(const Conversation& conversation) const {
  const std::string client = logged_address_of(*conversation.client);
  std::vector<const LogLine*> found;
  for (const LogLine& line : log_lines) {
    if (line.is_close() && line.field("client") == client) found.push_back(&line);
  }
  return found;
}

const LogLine& Site::close_of(const Conversation& conversation) const {
  const std::vector<const LogLine*> found = closes_of(conversation);
  if (found.size() == 1) return *found.front();
  throw std::runtime_error(fmt::format("{} lines report the close", found.size()));
}

bool Site::is_closed(const Conversation& conversation) const {
  return !closes_of(conversation).empty();
}

ibv_qp* Site::leg_to(const Peer& peer) const {
  ibv_qp* const holder = fabric.queue_pair(peer.remote_qp_number());
  return holder == peer.remote_qp() ? holder : nullptr;
}

ibv_qp_attr Site::attributes_towards(const Peer& peer) const {
  ibv_qp* const leg = leg_to(peer);
  if (leg == nullptr) throw std::runtime_error("the relay has no QP towards this peer");
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  ibv_query_qp(leg, &attributes, 0, &unused);
  return attributes;
}

std::vector<std::string> Site::audit() {
  std::vector<std::string> faults = fabric.take_violations();
  std::map<std::string, std::vector<const LogLine*>> closes;
  for (const LogLine& line : log_lines) {
    if (line.is_close()) closes[line.field("client")].push_back(&line);
  }
  for (const Conversation& conversation : conversations) {
    const auto found = conversation.audit(closes[logged_address_of(*conversation.client)]);
    faults.insert(faults.end(), found.begin(), found.end());
  }
  for (const std::string& leak : fabric.leaks(host)) faults.push_back("leaked: " + leak);
  if (descriptors_outside_fabric() > descriptors_at_start_)
    faults.emplace_back("leaked: descriptors");
  return faults;
}

}  // namespace ibrelay::model
