#include "cli/command.hpp"

namespace ibrelay::cli {

void Arguments::set(const std::string& name, std::vector<std::string> values) {
  values_[name] = std::move(values);
}

std::vector<std::string> Arguments::all(const std::string& name) const {
  return has(name) ? values_.at(name) : std::vector<std::string>();
}

std::optional<std::string> Arguments::text(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  return values_.at(name).back();
}

std::optional<std::uint64_t> Arguments::number(const std::string& name, std::uint64_t least,
                                               std::uint64_t most) const {
  return value(name, config::number_between(least, most));
}

std::optional<std::uint64_t> Arguments::size(const std::string& name, std::uint64_t least,
                                             std::uint64_t most) const {
  return value(name, config::size_between(least, most));
}

std::optional<config::Duration> Arguments::duration(const std::string& name, config::Duration least,
                                                    config::Duration most) const {
  return value(name, config::duration_between(least, most));
}

}  // namespace ibrelay::cli
