#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "config/config.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::control {

struct Route;

/// One of the two limits on a client, and which connections share it.
struct ClientRate {
  /// Absent if the client has no such limit.
  std::optional<std::uint64_t> per_second;
  /// The NQN whose connections share the limit. If it is empty, those of the address do.
  std::string host;
  bool spans_routes = false;
};

struct ClientRates {
  ClientRate bytes;
  ClientRate messages;
};

/// Turns the limits and weights of routes into the classes by which workers pace their tasks.
class RateLimits {
 public:
  /// Returns whether any limit or weight has changed. If so, every circuit needs apply() again.
  bool configure(const std::vector<config::Route>& routes);
  /// Chooses a client's limits: from the runtime limits, or else from `client_limits`, or else the
  /// route's own. `host` is the client's NQN, if it has given one.
  [[nodiscard]] ClientRates rates_of(const Route& route, const Address& client,
                                     std::string_view host) const;
  [[nodiscard]] bool paces(const Route& route, const ClientRates& rates) const;
  /// Gives the tasks of a running circuit their classes, or takes those away.
  void apply(const worker::Circuit& circuit, const Route& route, const Address& client,
             const ClientRates& rates);

  /// The limits that `ibrelay limit` has set on all routes together.
  std::vector<config::ClientLimit> runtime_limits;

 private:
  /// Names a bucket or a class by its route, its client and its purpose. A null route or an empty
  /// address stands for all of them.
  using Key = std::tuple<const Route*, Address, std::string>;
  using Configured = std::pair<config::RateLimits, std::vector<config::ClientLimit>>;

  [[nodiscard]] ClientRate rate_of(const Route& route, const Address& client, std::string_view host,
                                   config::ClientLimit::Rate config::ClientLimit::*rate,
                                   std::optional<std::uint64_t> usual) const;
  /// The limits that the client shares with the other clients of its route.
  std::vector<worker::RateLimit> shared_limits(const worker::Circuit& circuit, const Route& route,
                                               const Address& client);
  std::shared_ptr<worker::RateClass> class_for(const worker::Circuit& circuit,
                                               const worker::Worker& worker, const Route& route,
                                               const Address& client, const ClientRates& rates);
  /// The part with this key, which `make` supplies if no connection has it now.
  template <typename Part, typename Make>
  std::shared_ptr<Part> find(const Key& key, Make make);
  template <typename Part>
  std::shared_ptr<Part> find(const Key& key);

  /// The routes that have a limit or a weight, by name.
  std::map<std::string, Configured> configured_;
  bool has_weights_ = false;
  std::map<Key, std::weak_ptr<void>> parts_;
  std::size_t prune_at_ = 0;
};

}  // namespace ibrelay::control
