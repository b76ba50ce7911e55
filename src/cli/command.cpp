#include "cli/command.hpp"

#include <fmt/format.h>

#include "config/values.hpp"

namespace ibrelay::cli {
namespace {

template <typename Value>
std::optional<Value> parse_argument(const Arguments& arguments, const std::string& name,
                                    const config::Syntax<Value>& syntax) {
  const auto text = arguments.text(name);
  if (!text) return std::nullopt;
  try {
    return config::read_value(config::Node::scalar(*text), syntax);
  } catch (const config::BadValue& error) {
    throw UsageError(fmt::format("{}: {}", name, error.what()));
  }
}

}  // namespace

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
  return parse_argument(*this, name, config::number_between(least, most));
}

std::optional<std::uint64_t> Arguments::size(const std::string& name, std::uint64_t least,
                                             std::uint64_t most) const {
  return parse_argument(*this, name, config::size_between(least, most));
}

std::optional<config::Duration> Arguments::duration(const std::string& name, config::Duration least,
                                                    config::Duration most) const {
  return parse_argument(*this, name, config::duration_between(least, most));
}

}  // namespace ibrelay::cli
