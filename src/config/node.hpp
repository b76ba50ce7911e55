#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/problems.hpp"

// The tree into which both files and flags are parsed, before any key is interpreted.
namespace ibrelay::config {

/// The largest file, and the most text once aliases are expanded. This limit and max_nodes have
/// room for what `check` prints for the most routes, each with the most backends.
constexpr std::size_t max_file_size = std::size_t{16} << 20;
constexpr std::size_t max_depth = 16;
/// The most keys and values, once aliases are expanded.
constexpr std::size_t max_nodes = 1'000'000;
/// The most nodes that aliases may add. Without this limit, a short file could take seconds to
/// reject.
constexpr std::size_t max_copied_nodes = 150'000;

struct Node {
  enum class Kind : std::uint8_t { empty, scalar, list, map };

  Kind kind = Kind::empty;
  std::string text;
  std::vector<Node> children;
  /// The node's key, if the node is in a map.
  std::string key;
  Origin origin;
  /// The node is a top-level value that an alias repeats elsewhere.
  bool aliased = false;

  static Node scalar(std::string text) { return {.kind = Kind::scalar, .text = std::move(text)}; }

  /// The child with this key, or null.
  [[nodiscard]] const Node* find(std::string_view name) const {
    for (const Node& child : children) {
      if (child.key == name) return &child;
    }
    return nullptr;
  }
};

/// Expands aliases and merge keys, and reports duplicate keys. Bad syntax or a broken limit ends
/// the reading, and throws Invalid.
Node parse_yaml(std::string_view yaml, const Origin& source, Problems& problems);

std::string emit_yaml(const Node& root);

}  // namespace ibrelay::config
