#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "config/config.hpp"
#include "worker/circuit/circuit.hpp"

namespace ibrelay::control {

struct Route;

/// Turns the limits and weights of routes into the classes by which workers pace their tasks.
class RateLimits {
 public:
  /// Returns whether any limit or weight has changed. If so, every circuit needs apply() again.
  bool configure(const std::vector<config::Route>& routes);
  [[nodiscard]] bool paces(const Route& route) const;
  /// Gives the tasks of a running circuit their classes, or takes those away.
  void apply(const worker::Circuit& circuit, const Route& route, const Address& client);

 private:
  /// Names a bucket or a class by its route, its client and its purpose. A null route or an empty
  /// address stands for all of them.
  using Key = std::tuple<const Route*, Address, std::string>;

  std::shared_ptr<worker::RateClass> class_for(const worker::Circuit& circuit,
                                               const worker::Worker& worker, const Route& route,
                                               const Address& client);
  /// The part with this key, which `make` supplies if no connection has it now.
  template <typename Part, typename Make>
  std::shared_ptr<Part> find(const Key& key, Make make);
  template <typename Part>
  std::shared_ptr<Part> find(const Key& key);

  /// The routes that have a limit or a weight, by name.
  std::map<std::string, config::RateLimits> configured_;
  bool has_weights_ = false;
  std::map<Key, std::weak_ptr<void>> parts_;
  std::size_t prune_at_ = 0;
};

}  // namespace ibrelay::control
