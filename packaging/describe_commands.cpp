// describe_commands TEMPLATE OUTPUT: fills in the manual page or the completion script from the
// subcommands' own descriptions, so that neither can fall behind --help.

#include <fmt/format.h>

#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <utility>

#include "cli/command.hpp"

namespace {

using ibrelay::cli::Command;
using ibrelay::cli::Option;

bool is_positional(const Option& option) { return !option.name.starts_with('-'); }

std::string roff(std::string_view text) {
  std::string escaped = "\\&";
  for (const char letter : text) {
    switch (letter) {
      case '\\': escaped += "\\e"; break;
      case '-': escaped += "\\-"; break;
      case '\'': escaped += "\\(aq"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

class Manual {
 public:
  void add(const Command& command, const std::string& path) {
    std::string usage = path;
    for (const Option& option : command.options) {
      if (is_positional(option))
        usage += option.required ? ' ' + option.name : " [" + option.name + ']';
    }
    text_ += fmt::format(".SS {}\n{}.\n", roff(usage), roff(command.summary));
    add_options(command, path);
    if (!command.examples.empty()) {
      text_ += ".PP\nExamples:\n.RS\n.EX\n";
      for (const std::string& example : command.examples) text_ += roff(example) + '\n';
      text_ += ".EE\n.RE\n";
    }
    for (const Command& inner : command.subcommands) add(inner, path + ' ' + inner.name);
  }

  [[nodiscard]] std::string text() const { return text_.substr(0, text_.size() - 1); }

 private:
  /// A group of options that several subcommands share is listed only under the first of them.
  void add_options(const Command& command, const std::string& path) {
    std::string group;
    for (const Option& option : command.options) {
      const std::string& first_command =
          option.group.empty() ? path : first_commands_.emplace(option.group, path).first->second;
      if (std::exchange(group, option.group) != option.group && !group.empty()) {
        text_ += fmt::format(".PP\n{}{}\n", roff(group),
                             first_command == path ? ":" : ": as for " + first_command + '.');
      }
      if (first_command != path) continue;
      const std::string other_name = option.short_name.empty() ? "" : option.short_name + ", ";
      text_ += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", roff(other_name + option.name),
                           roff(option.placeholder), roff(option.help));
    }
  }

  std::string text_;
  std::map<std::string, std::string> first_commands_;
};

/// Returns the branches of a bash `case` that matches the subcommand and the previous word.
std::string completions(const Command& command, const std::string& path) {
  std::string branches;
  const auto add_branch = [&](const std::string& pattern, const std::string& words, bool files) {
    branches +=
        fmt::format("    {}) words='{}' files={} ;;\n", pattern, words, files ? "yes" : "''");
  };
  std::string words = "--help";
  for (const Option& option : command.options) {
    if (is_positional(option)) continue;
    words += ' ' + option.name;
    if (option.placeholder.empty()) continue;
    std::string pattern = fmt::format("'{} {}'", path, option.name);
    if (!option.short_name.empty()) pattern += fmt::format(" | '{} {}'", path, option.short_name);
    add_branch(pattern, fmt::format("{}", fmt::join(option.choices, " ")),
               option.placeholder == "FILE" || option.placeholder == "PATH");
  }
  for (const Command& inner : command.subcommands) words += ' ' + inner.name;
  add_branch(fmt::format("'{} '*", path), words, false);
  for (const Command& inner : command.subcommands) {
    branches += completions(inner, path + '/' + inner.name);
  }
  return branches;
}

void fill_in(const char* from, const char* to) {
  Command program{.options = {{.name = "--version"}}, .subcommands = ibrelay::cli::all_commands()};
  std::erase_if(program.subcommands, [](const Command& command) { return command.hidden; });
  Manual manual;
  for (const Command& command : program.subcommands) manual.add(command, "ibrelay " + command.name);
  const std::map<std::string, std::string> parts{
      {"@VERSION@", IBRELAY_VERSION},
      {"@MANUAL@", manual.text()},
      {"    # @COMPLETIONS@", completions(program, "ibrelay")},
  };

  std::ifstream input(from);
  if (!input) throw std::runtime_error(fmt::format("cannot read {}", from));
  std::ofstream output(to);
  for (std::string line; std::getline(input, line);) {
    for (const auto& [mark, text] : parts) {
      if (const auto at = line.find(mark); at != std::string::npos)
        line.replace(at, mark.size(), text);
    }
    output << line << '\n';
  }
  if (!output.flush()) throw std::runtime_error(fmt::format("cannot write {}", to));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw std::runtime_error("give a template and the file to write");
    fill_in(argv[1], argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "describe_commands: %s\n", error.what());
    return 1;
  }
}
