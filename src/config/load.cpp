#include "config/load.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "config/addresses.hpp"
#include "config/flags.hpp"
#include "config/placement.hpp"
#include "config/route_kind.hpp"
#include "config/subnets.hpp"
#include "config/text.hpp"
#include "config/ties.hpp"
#include "config/topology.hpp"

namespace ibrelay::config {
namespace {

/// Reads a file, but stops soon after the size limit, so that an endless file is refused too.
std::string contents_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  for (std::array<char, 65536> piece{}; file && bytes.size() <= max_file_size;) {
    file.read(piece.data(), piece.size());
    bytes.append(piece.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (!file && !file.eof()) {
    refuse({.file = path},
           fmt::format("cannot be read ({}); give the path of a YAML file or a folder",
                       std::generic_category().message(errno)));
  }
  return bytes;
}

/// Drops the top-level keys that are there only to hold anchors.
void drop_anchor_holders(Node& root) {
  const auto names = names_of(top_level_keys());
  std::erase_if(root.children, [&](const Node& child) {
    return child.key.starts_with("x-") ||
           (child.aliased && std::ranges::count(names, child.key) == 0);
  });
}

std::vector<File> files_in(const std::string& folder) {
  constexpr std::size_t max_files = 2048;
  std::vector<File> files;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    // Skip hidden files and other extensions, which editors and package managers leave behind.
    const std::string extension = lower_case(path.extension().string());
    if ((extension == ".yaml" || extension == ".yml") &&
        !path.filename().string().starts_with('.')) {
      files.push_back({path.string()});
    }
  }
  if (error) refuse({.file = folder}, fmt::format("cannot be read ({})", error.message()));
  if (files.empty() || files.size() > max_files) {
    refuse({.file = folder}, fmt::format("has {} files that end in .yaml or .yml; give it 1 to {}",
                                         files.size(), max_files));
  }
  std::ranges::sort(files, {}, &File::path);
  std::size_t size = 0;
  for (File& file : files) {
    file.text = contents_of(file.path);
    size += file.text.size();
    if (size > max_file_size)
      refuse({.file = file.path}, "takes the folder past its limit of 16MiB");
  }
  return files;
}

/// Adds a later file's keys. Lists grow, maps are joined key by key, and other values are replaced.
void overlay(Node& whole, Node part) {
  for (Node& child : part.children) {
    // A single route or worker counts as a list of one, so that a later file can add to it.
    if (child.kind == Node::Kind::map && (child.key == "routes" || child.key == "workers")) {
      child = {Node::Kind::list, "", {child}, child.key, child.origin};
    }
    const auto earlier = std::ranges::find(whole.children, child.key, &Node::key);
    if (earlier == whole.children.end()) {
      whole.children.push_back(std::move(child));
    } else if (earlier->kind == Node::Kind::list && child.kind == Node::Kind::list) {
      std::ranges::move(child.children, std::back_inserter(earlier->children));
    } else if (earlier->kind == Node::Kind::map && child.kind == Node::Kind::map) {
      overlay(*earlier, std::move(child));
    } else if (child.kind != Node::Kind::empty) {
      *earlier = std::move(child);
    }
  }
}

std::size_t count_nodes(const Node& node) {
  std::size_t count = 1;
  for (const Node& child : node.children) count += count_nodes(child);
  return count;
}

Node parse_folder(const Source& source, Problems& problems) {
  Node whole{.kind = Node::Kind::map, .origin = {.file = source.path}};
  std::size_t nodes = 0;
  bool has_every_file = true;
  for (const File& file : source.files) {
    Node part = parse_yaml(file.text, {.file = file.path}, problems);
    nodes += count_nodes(part);
    if (nodes > max_nodes) refuse({.file = file.path}, "takes the folder past a million values");
    drop_anchor_holders(part);
    if (part.kind == Node::Kind::map) {
      overlay(whole, std::move(part));
    } else {
      has_every_file &= problems.attempt(
          part.origin, [&] { check_key_names(part, names_of(top_level_keys()), problems); });
    }
  }
  // The routes may be in a file that could not be read, so they are not reported as missing.
  if (!has_every_file && whole.find("routes") == nullptr) problems.throw_if_any();
  return whole;
}

/// Appends the child routes that the user's routes need, and returns whether there are any.
bool add_child_routes(std::vector<Route>& routes) {
  const std::size_t written = routes.size();
  for (std::size_t index = 0; index < written; ++index) {
    for (const RouteKind* kind : route_kinds()) {
      std::ranges::move(kind->children_of(routes[index]), std::back_inserter(routes));
    }
  }
  return routes.size() != written;
}

Config interpret(Node root, const std::vector<Flag>& flags, Problems& problems) {
  drop_anchor_holders(root);
  apply_flags(flags, root, problems);
  Config config;
  problems.attempt(root.origin, [&] { read_map(root, top_level_keys(), config, problems); });
  check_topology(config, {}, problems);
  problems.throw_if_any();
  // Ties are checked only now, because an unreadable route or backend would seem to be missing.
  tie_routes(config.routes, problems);
  problems.throw_if_any();
  check_placement(config.routes, problems);
  problems.throw_if_any();
  if (add_child_routes(config.routes)) check_topology(config, {}, problems);
  problems.throw_if_any();
  return config;
}

}  // namespace

Config parse(std::string_view yaml, const std::string& file, const std::vector<Flag>& flags) {
  Problems problems;
  Node root = parse_yaml(yaml, {.file = file}, problems);
  if (root.kind == Node::Kind::empty) {
    refuse({.file = file, .line = 1, .key = "routes"},
           "missing; the file is empty, or all comment (a line must end in LF or CRLF)");
  }
  return interpret(std::move(root), flags, problems);
}

Source read_source(const std::string& path, const std::vector<Flag>& flags) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(path, unreadable)) return {path, "", flags, files_in(path)};
  return {path, path.empty() ? "" : contents_of(path), flags};
}

Config read(const Source& source) {
  Problems problems;
  if (!source.files.empty())
    return interpret(parse_folder(source, problems), source.flags, problems);
  if (!source.path.empty()) return parse(source.text, source.path, source.flags);
  return interpret({}, source.flags, problems);
}

std::vector<Address> interface_addresses() {
  std::vector<Address> addresses;
  for (const Subnet& subnet : interface_subnets()) addresses.push_back(subnet.address);
  return addresses;
}

void resolve_local_names(Config& config) {
  Problems problems;
  if (config.http) look_up_name(*config.http, AF_INET, problems);
  for (Route& route : config.routes) {
    look_up_name(route.listen, AF_UNSPEC, problems);
    route.kind->look_up_names(route, problems);
    for (Backend& backend : route.backends) {
      if (backend.source) look_up_name(*backend.source, family_of(backend.endpoint), problems);
    }
  }
  check_topology(config, interface_addresses(), problems);
  problems.throw_if_any();
}

Config load(const Source& source) {
  Config config = read(source);
  resolve_local_names(config);
  return config;
}

std::string to_yaml(const Config& config) { return emit_yaml(show_map(top_level_keys(), config)); }

}  // namespace ibrelay::config
