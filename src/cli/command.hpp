#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "config/values.hpp"

// A subcommand describes itself as data. main.cpp alone includes the parser, which is slow to
// compile, and the same description gives --help and the shell's completions.
namespace ibrelay::cli {

constexpr int exit_success = 0;
constexpr int exit_failure = 1;
constexpr int exit_usage = 2;

/// Ends the program with exit_usage, as config::Invalid does. Other exceptions give exit_failure.
class UsageError : public std::runtime_error {
 public:
  explicit UsageError(const std::string& text) : std::runtime_error(text) {}
};

struct Option {
  /// "--json", or a word such as "ID" for a positional argument.
  std::string name;
  /// What the option's value is called, such as "FILE". Empty for a switch or a positional
  /// argument.
  std::string placeholder;
  std::string help;
  /// Another name, such as "-c".
  std::string short_name;
  bool required = false;
  bool repeatable = false;
  /// The option's heading in --help.
  std::string group;
  /// The words that the option takes, for the shell to offer.
  std::vector<std::string> choices;
  /// A positional argument that takes all the words after `--`, as they are.
  bool follows_dashes = false;
};

/// What was given on the command line, by Option::name. Bad values throw UsageError.
class Arguments {
 public:
  void set(const std::string& name, std::vector<std::string> values);

  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] std::vector<std::string> all(const std::string& name) const;
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;

  /// Reads a value with `parse`, which throws config::BadValue.
  template <typename Parse>
  [[nodiscard]] auto parsed(const std::string& name, const Parse& parse) const {
    const std::optional<std::string> given = text(name);
    try {
      return given ? std::optional(parse(*given)) : std::nullopt;
    } catch (const config::BadValue& error) {
      throw UsageError(name + ": " + error.what());
    }
  }

  // The accessors below read values as the configuration does: 64k, 1.5s.
  template <typename Value>
  [[nodiscard]] std::optional<Value> value(const std::string& name,
                                           const config::Syntax<Value>& syntax) const {
    return parsed(name, [&](const std::string& given) {
      return config::read_value(config::Node::scalar(given), syntax);
    });
  }
  [[nodiscard]] std::optional<std::uint64_t> number(const std::string& name, std::uint64_t least,
                                                    std::uint64_t most) const;
  [[nodiscard]] std::optional<std::uint64_t> size(const std::string& name, std::uint64_t least,
                                                  std::uint64_t most) const;
  [[nodiscard]] std::optional<config::Duration> duration(const std::string& name,
                                                         config::Duration least,
                                                         config::Duration most) const;

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;
  /// A description in one line.
  std::string summary;
  /// Whole command lines, shown at the end of --help.
  std::vector<std::string> examples;
  std::vector<Option> options;
  /// Runs the command and returns the exit status. Null for a command that only holds subcommands.
  std::function<int(const Arguments&)> run;
  std::vector<Command> subcommands;
  /// For the relay's own use: left out of --help, the manual page and the completions.
  bool hidden = false;
};

/// Every subcommand, in the order of --help.
std::vector<Command> all_commands();

}  // namespace ibrelay::cli
