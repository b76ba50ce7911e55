#include "config/name_lists.hpp"

#include <algorithm>

#include "config/text.hpp"

namespace ibrelay::config {

std::vector<std::string> read_names(const Node& node, Problems& problems) {
  constexpr std::size_t max_names = 4096;
  constexpr std::size_t max_length = 223;
  constexpr std::string_view form =
      "an NQN of up to 223 bytes with no space or comma, such as nqn.2014-08.org.example:disks";
  const auto items = items_of(node, max_names);
  if (items.empty()) throw BadValue("is empty; list some NQNs, or remove it");
  std::vector<std::string> names;
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] {
      const std::string_view name = text_of(item, form);
      // A comma or a space is a list that was typed without its brackets.
      if (name.size() > max_length || !is_printable(name) ||
          name.find_first_of(", ") != std::string_view::npos) {
        reject_value(name, form);
      }
      if (std::ranges::find(names, name) == names.end()) names.emplace_back(name);
    });
  }
  return names;
}

Node show_names(const std::vector<std::string>& names) {
  return show_list(names, [](const std::string& name) { return Node::scalar(name); });
}

}  // namespace ibrelay::config
