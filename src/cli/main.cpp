#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "cli/command.hpp"
#include "config/problems.hpp"
#include "config/text.hpp"

namespace ibrelay::cli {
namespace {

Command whole_program() {
  return {
      .name = "ibrelay",
      .summary = "Accepts RDMA connections on one port and continues them on another.",
      .examples = {"ibrelay doctor", "ibrelay run --listen 192.0.2.1:7471 --to 198.51.100.2:7471",
                   "ibrelay check --config relay.yaml", "ibrelay run --config relay.yaml",
                   "ibrelay run --help"},
      .subcommands = all_commands(),
  };
}

void declare_option(CLI::App& app, const Option& option) {
  const bool positional = !option.name.starts_with('-');
  const std::string names =
      (option.short_name.empty() ? "" : option.short_name + ',') + option.name;
  CLI::Option* declared = nullptr;
  if (option.placeholder.empty() && !positional) {
    declared = app.add_flag(names, option.help)->disable_flag_override();
  } else {
    declared = app.add_option(names, CLI::callback_t(), option.help)->type_name(option.placeholder);
  }
  if (option.repeatable) declared->take_all()->allow_extra_args(positional);
  if (!option.group.empty()) declared->group(option.group);
  declared->required(option.required);
}

void declare_command(CLI::App& app, const Command& command) {
  app.set_help_flag("-h,--help", "Print this help");
  app.footer(command.examples.empty()
                 ? ""
                 : fmt::format("Examples:\n  {}", fmt::join(command.examples, "\n  ")));
  app.require_subcommand(0, 1);
  app.allow_extras();
  for (const Option& option : command.options) declare_option(app, option);
  for (const Command& subcommand : command.subcommands) {
    CLI::App& declared = *app.add_subcommand(subcommand.name, subcommand.summary);
    if (subcommand.hidden) declared.group("");
    declare_command(declared, subcommand);
  }
}

[[noreturn]] void reject_argument(const std::string& argument, const Command& command,
                                  const std::string& path) {
  std::vector<std::string_view> known;
  for (const Option& option : command.options) {
    if (option.name.starts_with('-')) known.emplace_back(option.name);
  }
  for (const Command& subcommand : command.subcommands) {
    if (!subcommand.hidden) known.emplace_back(subcommand.name);
  }
  const auto guess = config::nearest(argument.substr(0, argument.find('=')), known);
  throw UsageError(fmt::format(
      "unexpected argument {}; {}", config::quote(argument),
      guess ? fmt::format("did you mean {}?", *guess) : fmt::format("see {} --help", path)));
}

int dispatch(const CLI::App& app, const Command& command, const std::string& path,
             std::span<char*> after_dashes) {
  if (const auto extras = app.remaining(); !extras.empty()) {
    reject_argument(extras.front(), command, path);
  }
  for (const Command& subcommand : command.subcommands) {
    const CLI::App& chosen = *app.get_subcommand(subcommand.name);
    if (chosen.parsed())
      return dispatch(chosen, subcommand, path + ' ' + subcommand.name, after_dashes);
  }
  if (!command.run) {
    fmt::print(stderr, "{}", app.help(path.substr(0, path.rfind(' ') + 1)));
    return exit_usage;
  }
  Arguments arguments;
  for (const Option& option : command.options) {
    const CLI::Option& given = *app.get_option(option.name);
    if (given.count() > 0) arguments.set(option.name, given.results());
  }
  if (!after_dashes.empty()) {
    const auto taker = std::ranges::find_if(command.options, &Option::follows_dashes);
    if (taker == command.options.end() || arguments.has(taker->name)) {
      reject_argument("--", command, path);
    }
    arguments.set(taker->name, {after_dashes.begin(), after_dashes.end()});
  }
  return command.run(arguments);
}

int parse_and_run(int argc, char** argv) {
  const Command program = whole_program();
  CLI::App app(program.summary, program.name);
  app.get_formatter()->column_width(34);
  app.set_version_flag("--version", "ibrelay " IBRELAY_VERSION, "Print the version");
  declare_command(app, program);
  // CLI11 is not given the words after `--`, because it would parse lists and subcommands in what
  // are another program's arguments.
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(fmt::format("{}; see --help", error.what()));
  }
  return dispatch(app, program, program.name, {std::min(dashes + 1, argv + argc), argv + argc});
}

int fail(int status, const char* prefix, const std::exception& error) noexcept {
  std::fflush(stdout);
  std::fprintf(stderr, "%s%s\n", prefix, error.what());
  return status;
}

}  // namespace
}  // namespace ibrelay::cli

int main(int argc, char** argv) {
  using namespace ibrelay;
  try {
    const int status = cli::parse_and_run(argc, argv);
    if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category(), "stdout");
    return status;
  } catch (const config::Invalid& error) {
    return cli::fail(cli::exit_usage, "", error);
  } catch (const cli::UsageError& error) {
    return cli::fail(cli::exit_usage, "ibrelay: ", error);
  } catch (const std::exception& error) {
    return cli::fail(cli::exit_failure, "ibrelay: ", error);
  }
}
