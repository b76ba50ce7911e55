#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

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

int run_exec(const Arguments& arguments) {
  if (!arguments.has("COMMAND")) throw UsageError("give the program to run, after --");
  read_host_settings(arguments);
  const std::string key_file = flag_or_variable(arguments, "--key-file", host::key_file_variable);
  const char* preloaded = std::getenv("LD_PRELOAD");
  const std::string libraries =
      (preloaded != nullptr && *preloaded != '\0' ? std::string(preloaded) + ':' : "") +
      find_library();
  setenv("LD_PRELOAD", libraries.c_str(), 1);
  setenv(host::relay_variable, flag_or_variable(arguments, "--relay", host::relay_variable).c_str(),
         1);
  // The path is made absolute, because the program may change directory before it opens a device.
  setenv(host::key_file_variable, fs::absolute(key_file).c_str(), 1);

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
  return {.name = "exec",
          .summary = "Run a program whose RDMA peers may be on the other side of a tunnel",
          .examples = {"ibrelay exec --relay 192.0.2.1 --key-file job.key -- ib_write_bw SERVER",
                       "ibrelay exec --relay 192.0.2.1,192.0.2.3 --key-file job.key -- ./solver"},
          .options = {relay_option("A relay's address on this host's fabric; else IBRELAY_RELAY"),
                      {.name = "--key-file",
                       .placeholder = "FILE",
                       .help = "A copy of one of the relay's key files; else IBRELAY_KEY_FILE"},
                      {.name = "COMMAND",
                       .help = "The program and its arguments, after --",
                       .repeatable = true,
                       .follows_dashes = true}},
          .run = run_exec};
}

}  // namespace ibrelay::cli
