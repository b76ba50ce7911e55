#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <system_error>

#include <fmt/format.h>
#include "cli/host_settings.hpp"
#include "config/text.hpp"

namespace ibrelay::cli {
namespace {

namespace fs = std::filesystem;

// These are the exit statuses that shells use.
constexpr int exit_cannot_run = 126;
constexpr int exit_not_found = 127;

/// Finds the preload library, which is beside the program in a build, and in lib/ibrelay once
/// installed.
std::string find_library() {
  constexpr std::string_view name = "libibrelay-preload.so";
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = folder.parent_path() / "lib/ibrelay" / name;
  for (const fs::path& path : {folder / name, installed}) {
    if (!fs::exists(path)) continue;
    if (path.string().find_first_of(" :") == std::string::npos) return path;
    throw std::runtime_error(fmt::format(
        "LD_PRELOAD cannot name {}, which has a space or a colon; move it", path.string()));
  }
  throw std::runtime_error(fmt::format("{} is missing; install ibrelay again", installed.string()));
}

void set_or_unset(const char* name, const std::string& value) {
  value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1);
}

bool is_of_rdma_core(const std::string& library) {
  const std::string name = fs::path(library).filename();
  return name.starts_with("libibverbs") || name.starts_with("librdmacm") ||
         name.starts_with("libmlx5");
}

void preload_library() {
  const std::string library = find_library();
  const char* preloaded = std::getenv("LD_PRELOAD");
  std::string others = preloaded != nullptr ? preloaded : "";
  std::ranges::replace(others, ':', ' ');
  std::istringstream words(others);
  std::vector<std::string> entries(std::istream_iterator<std::string>{words}, {});
  // A launcher may have passed on the environment of an earlier `ibrelay exec`.
  std::erase(entries, library);
  // The library follows a sanitizer's, which must be first, and precedes those that it interposes.
  entries.insert(std::ranges::find_if(entries, is_of_rdma_core), library);
  set_or_unset("LD_PRELOAD", fmt::format("{}", fmt::join(entries, ":")));
}

/// On RoCE, UCX would use TCP for any peer to which the kernel has no route. Versions that predate
/// that check warn of the variable, and the warning is turned off unless it could concern one of
/// the user's own.
void configure_ucx() {
  bool has_own_variable = false;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    has_own_variable |= std::string_view(*entry).starts_with("UCX_");
  }
  if (!has_own_variable) setenv("UCX_WARN_UNUSED_ENV_VARS", "n", 1);
  setenv("UCX_IB_ROCE_REACHABILITY_MODE", "all", /*replace=*/0);
}

int run_exec(const Arguments& arguments) {
  if (!arguments.has("COMMAND")) throw UsageError("give the program to run, after --");
  const HostVariables variables = HostVariables::find(arguments);
  std::ignore = variables.read();
  preload_library();
  set_or_unset(host::relay_variable, variables.relays);
  set_or_unset(host::tunnels_variable, variables.tunnels);
  // The path is made absolute, because the program may change directory before it opens a device.
  set_or_unset(host::key_file_variable, fs::absolute(variables.key_file));
  if (arguments.has("--all-ports")) set_or_unset(host::all_ports_variable, "1");
  if (arguments.has("--verbose")) set_or_unset(host::verbose_variable, std::to_string(getpid()));
  configure_ucx();

  // The program replaces this process, so signals and the exit status need no forwarding.
  std::vector<std::string> words = arguments.all("COMMAND");
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  execvp(pointers.front(), pointers.data());
  const int code = errno;
  fmt::print(stderr, "ibrelay: cannot run {}: {}\n", config::quote(words.front()),
             std::generic_category().message(code));
  return code == ENOENT ? exit_not_found : exit_cannot_run;
}

}  // namespace

Command exec_command() {
  return {
      .name = "exec",
      .summary = "Run a program whose RDMA peers may be on the other side of a tunnel",
      .examples = {"ibrelay exec -- ib_write_bw SERVER", "srun ibrelay exec --verbose -- ./solver",
                   "ibrelay exec --relay 192.0.2.1,192.0.2.3 --key-file job.key -- ./solver"},
      .options = {hosts_option(),
                  relay_option(
                      "A relay's address on this host's fabric; else IBRELAY_RELAY, or hosts.yaml"),
                  {.name = "--key-file",
                   .placeholder = "FILE",
                   .help = "The job's key; else IBRELAY_KEY_FILE, or hosts.yaml"},
                  {.name = "--all-ports",
                   .help = "Do not show RoCE ports that have no relay as down"},
                  {.name = "--verbose",
                   .help = "As each process exits, say what went through the tunnel"},
                  {.name = "COMMAND",
                   .help = "The program and its arguments, after --",
                   .repeatable = true,
                   .follows_dashes = true}},
      .run = run_exec};
}

}  // namespace ibrelay::cli
