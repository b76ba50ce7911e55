// describe_keys PAGE: prints docs/configuration.md with its tables of keys made afresh from the
// keys' declarations. A table stands between two lines such as these:
//
//   <!-- keys of route for tcp udp: rewrite_rpcbind callbacks_from -->
//   <!-- end of keys -->
//
// The first line names a map, optionally some protocols, and the keys to list. It is an error if
// some key, for some protocol that takes it, is in no table.

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <regex>
#include <sstream>

#include "config/client_limits.hpp"
#include "config/route_kind.hpp"

namespace {

namespace config = ibrelay::config;
using Words = std::vector<std::string>;

/// One key. A route's key has an entry for each protocol that takes it.
struct Entry {
  std::string map;
  std::string name;
  std::string protocol;
  std::string help;
  std::string values;
  std::string default_value;
  bool is_listed = false;
};

Words words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

template <typename Target>
Entry entry_of(const std::string& map, const config::Key<Target>& key, const Target& defaults) {
  // The page explains units and text once, in its last section.
  static const std::regex explained(
      R"(( with its unit)? \((in bytes|us), [^)]*\)|one line of UTF-8 |,(?= of 1 to)| and with no control characters)");
  const config::KeyInfo& info = key.info;
  std::string usual(info.required ? "required" : info.default_text);
  if (usual.empty()) {
    const std::string shown = key.show(defaults).text;
    usual = shown.empty() ? "none" : '`' + shown + '`';
  }
  const std::string& values = info.narrower_range.empty() ? info.expected : info.narrower_range;
  return {.map = map,
          .name = std::string(info.name),
          .help = std::string(info.help) + '.',
          .values = std::regex_replace(values, explained, ""),
          .default_value = usual};
}

class Reference {
 public:
  Reference() {
    add_map("relay", config::top_level_keys());
    add_map("log", config::log_keys());
    add_map("worker", config::worker_keys());
    add_map("backend", config::backend_keys());
    add_map("check", config::check_keys());
    add_map("source", config::source_rule_keys());
    add_map("client_limit", config::client_limit_keys());
    for (const config::RouteKind* kind : config::route_kinds()) {
      for (config::Preset& preset : kind->presets()) {
        preset.route.kind = kind;
        add_preset(preset);
      }
    }
  }

  /// If `protocols` is empty, the table is for all of them.
  std::string table(const std::string& map, const Words& protocols, const Words& names) {
    const bool with_protocols = map == "route" && protocols.size() != 1;
    std::string text =
        with_protocols
            ? "| key | what it does | default | values | protocols |\n|---|---|---|---|---|\n"
            : "| key | what it does | default | values |\n|---|---|---|---|\n";
    for (const std::string& name : names) {
      Row found;
      for (Entry& entry : entries_) {
        if (entry.map != map || entry.name != name) continue;
        if (!protocols.empty() && std::ranges::count(protocols, entry.protocol) == 0) continue;
        entry.is_listed = true;
        found.push_back(&entry);
      }
      if (found.empty()) throw std::runtime_error(fmt::format("{} has no key {}", map, name));
      for (const Row& row : group_by(&Entry::help, found)) {
        text += fmt::format("| `{}` | {} | {} | {} |{}\n", name, row.front()->help,
                            cell(&Entry::default_value, row), cell(&Entry::values, row),
                            with_protocols ? ' ' + protocols_of(row) + " |" : "");
      }
    }
    return text;
  }

  void require_all_listed() const {
    const auto missing = std::ranges::find(entries_, false, &Entry::is_listed);
    if (missing == entries_.end()) return;
    throw std::runtime_error(fmt::format(
        "no table lists {}; add it to a line <!-- keys of {}{}{}: ... -->", missing->name,
        missing->map, missing->protocol.empty() ? "" : " for ", missing->protocol));
  }

 private:
  using Row = std::vector<const Entry*>;

  template <typename Target>
  void add_map(const std::string& map, const config::Keys<Target>& keys) {
    for (const config::Key<Target>& key : keys) entries_.push_back(entry_of(map, key, Target()));
  }

  void add_preset(const config::Preset& preset) {
    const config::Route& route = preset.route;
    const std::string& protocol =
        protocols_.emplace_back(has_listener(route) ? route.protocol : "bridge");
    for (const config::Keys<config::Route>* keys : {&config::common_route_keys(), &preset.keys}) {
      for (const config::Key<config::Route>& key : *keys) {
        if (!key.applies_to(route) || (key.info.rdma_only && uses_sockets(route))) continue;
        // The default of `protocol` is not the preset's own.
        const bool is_protocol = key.info.name == "protocol";
        entries_.push_back(entry_of("route", key, is_protocol ? config::default_route() : route));
        entries_.back().protocol = protocol;
      }
    }
  }

  /// Groups the entries that agree in one member, in the order of their first appearance.
  static std::vector<Row> group_by(std::string Entry::*member, const Row& entries) {
    std::vector<Row> groups;
    for (const Entry* entry : entries) {
      auto group = std::ranges::find(groups, entry->*member,
                                     [member](const Row& each) { return each.front()->*member; });
      if (group == groups.end()) group = groups.emplace(group);
      group->push_back(entry);
    }
    return groups;
  }

  /// Gives the one value of a member, or else each of its values with the protocols that have it.
  [[nodiscard]] std::string cell(std::string Entry::*member, const Row& row) const {
    const std::vector<Row> groups = group_by(member, row);
    if (groups.size() == 1) return row.front()->*member;
    if (groups.size() == 2 && 2 * groups.front().size() > protocols_.size()) {
      return fmt::format("{}, but {} for {}", row.front()->*member, groups.back().front()->*member,
                         protocols_of(groups.back()));
    }
    Words parts;
    for (const Row& group : groups) {
      parts.push_back(group.front()->*member + " for " + protocols_of(group));
    }
    return fmt::format("{}", fmt::join(parts, "; "));
  }

  [[nodiscard]] std::string protocols_of(const Row& row) const {
    Words with;
    Words without;
    for (const std::string& protocol : protocols_) {
      (std::ranges::count(row, protocol, &Entry::protocol) != 0 ? with : without)
          .push_back(protocol == "bridge" ? "bridges" : '`' + protocol + '`');
    }
    if (without.empty()) return "all";
    if (2 * without.size() < with.size())
      return fmt::format("all but {}", fmt::join(without, ", "));
    return fmt::format("{}", fmt::join(with, ", "));
  }

  std::vector<Entry> entries_;
  Words protocols_;
};

std::string with_fresh_tables(const char* path) {
  std::ifstream page(path);
  if (!page) throw std::runtime_error(fmt::format("cannot read {}", path));
  const std::regex start("<!-- keys of (\\w+)(?: for ([^:]+))?: (.+) -->");
  Reference reference;
  std::string text;
  bool is_in_table = false;
  for (std::string line; std::getline(page, line);) {
    if (is_in_table && (line.empty() || line.starts_with('|'))) continue;
    if (std::exchange(is_in_table, false) && line != "<!-- end of keys -->") {
      throw std::runtime_error("<!-- end of keys --> is missing before: " + line);
    }
    text += line + '\n';
    if (std::smatch parts; std::regex_match(line, parts, start)) {
      text += '\n' + reference.table(parts[1], words_of(parts[2]), words_of(parts[3])) + '\n';
      is_in_table = true;
    }
  }
  reference.require_all_listed();
  return text;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 2) throw std::runtime_error("give the path of docs/configuration.md");
    fmt::print("{}", with_fresh_tables(argv[1]));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "describe_keys: %s\n", error.what());
    return 1;
  }
}
