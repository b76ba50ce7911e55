#include "cli/host_settings.hpp"

namespace ibrelay::cli {
namespace {

wire::Key derive_key(const Arguments& arguments, const std::string& job) {
  const std::string from = HostVariables::find_key_file(arguments, "--from");
  if (from.empty()) throw UsageError("--job needs one of the relay's key files; give it in --from");
  try {
    return wire::Key::read(from).for_job(job);
  } catch (const std::runtime_error& error) {
    throw UsageError(error.what());
  }
}

int run_keygen(const Arguments& arguments) {
  const std::string path = arguments.text("FILE").value_or("");
  if (path.empty()) throw UsageError("give the name of the file to make");
  const std::optional<std::string> job = arguments.text("--job");
  if (!job && arguments.has("--from")) throw UsageError("--from needs --job");
  (job ? derive_key(arguments, *job) : wire::Key::generate()).write(path);
  return exit_success;
}

}  // namespace

Command keygen_command() {
  return {
      .name = "keygen",
      .summary = "Make a key for a tunnel's relay and its hosts, or for one job",
      .examples = {"ibrelay keygen /etc/ibrelay/tunnel.key",
                   "ibrelay keygen --job 1234 --from /etc/ibrelay/tunnel.key job.key"},
      .options = {{.name = "FILE",
                   .help = "The file to make, which only its owner can read",
                   .required = true},
                  {.name = "--job",
                   .placeholder = "NAME",
                   .help = "Derive this job's key, which the relay accepts without a reload"},
                  {.name = "--from",
                   .placeholder = "FILE",
                   .help = "The relay's key to derive it from; else the one that exec would use"},
                  hosts_option()},
      .run = run_keygen};
}

}  // namespace ibrelay::cli
