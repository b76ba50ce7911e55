#include "cli/settings.hpp"

#include <algorithm>

#include "config/flags.hpp"

namespace ibrelay::cli {

std::vector<Option> settings_options(const std::vector<Option>& extra) {
  std::vector<Option> options{{.name = "--config",
                               .placeholder = "FILE",
                               .help = "The YAML file of routes and settings, or a folder of them",
                               .short_name = "-c"}};
  options.insert(options.end(), extra.begin(), extra.end());
  for (const config::FlagInfo& flag : config::all_flags()) {
    std::string help = flag.help;
    if (flag.repeatable) help += "; may be repeated";
    if (!flag.default_value.empty()) help += " [" + flag.default_value + ']';
    options.push_back({.name = flag.name,
                       .placeholder = flag.placeholder,
                       .help = help,
                       .repeatable = flag.repeatable,
                       .group = flag.section == "routes" ? "One route, in place of a file"
                                                         : "The whole relay, overriding the file",
                       .choices = flag.choices});
  }
  return options;
}

bool has_settings(const Arguments& arguments) {
  return std::ranges::any_of(settings_options(),
                             [&](const Option& option) { return arguments.has(option.name); });
}

config::Source read_source(const Arguments& arguments) {
  std::vector<config::Flag> flags;
  for (const config::FlagInfo& flag : config::all_flags()) {
    for (const std::string& value : arguments.all(flag.name)) flags.push_back({flag.name, value});
  }
  const std::string path = arguments.text("--config").value_or("");
  if (path.empty() && flags.empty()) {
    throw UsageError("give --config FILE, or --listen ADDRESS:PORT and --to ADDRESS:PORT");
  }
  return config::read_source(path, flags);
}

}  // namespace ibrelay::cli
