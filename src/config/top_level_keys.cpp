#include <fmt/format.h>
#include <sched.h>
#include <sys/un.h>

#include <algorithm>
#include <filesystem>

#include "config/addresses.hpp"
#include "config/route_kind.hpp"
#include "config/text.hpp"
#include "config/units.hpp"

namespace ibrelay::config {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_routes = 1024;
constexpr std::size_t max_worker_entries = 256;
constexpr std::string_view device_form = "a device or interface such as mlx5_0, mlx5_0:2 or ib0";
constexpr std::string_view cpus_form = "CPU numbers below 1024, such as 2, [2, 3] or 2-5";
static_assert(CPU_SETSIZE == 1024);

void read_device(const Node& node, Workers& workers, Problems& /*problems*/) {
  const std::string_view text = text_of(node, device_form);
  const std::size_t colon = text.find(':');
  const std::string_view name = text.substr(0, colon);
  if (name.empty() || name.size() > 63 || !is_printable(name) ||
      name.find_first_of(" /,") != std::string_view::npos) {
    reject_value(text, device_form);
  }
  if (colon != std::string_view::npos) {
    const auto port = number_between(1, UINT8_MAX).parse(text.substr(colon + 1));
    if (!port) reject_value(text, device_form);
    workers.port = static_cast<std::uint8_t>(*port);
  }
  workers.device = name;
}

Node show_device(const Workers& workers) {
  return Node::scalar(workers.device + (workers.port ? fmt::format(":{}", *workers.port) : ""));
}

/// Reads "2", "2-5" or "2,4-5", as the kernel writes lists of CPUs.
void add_cpus(std::string_view text, std::vector<unsigned>& cpus) {
  for (std::size_t start = 0; start <= text.size();) {
    const std::string_view range = text.substr(start, text.find(',', start) - start);
    start += range.size() + 1;
    const std::size_t dash = range.find('-');
    const auto first = parse_number(trim(range.substr(0, dash)));
    const auto last =
        dash == std::string_view::npos ? first : parse_number(trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= CPU_SETSIZE) reject_value(text, cpus_form);
    for (auto cpu = static_cast<unsigned>(*first); cpu <= *last; ++cpu) {
      if (std::ranges::count(cpus, cpu) > 0) {
        throw BadValue(fmt::format("CPU {} is listed twice; each takes one worker", cpu));
      }
      cpus.push_back(cpu);
    }
  }
}

void read_cpus(const Node& node, Workers& workers, Problems& problems) {
  const auto items = items_of(node, CPU_SETSIZE);
  if (items.empty()) throw BadValue(fmt::format("has no value; give {}", cpus_form));
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] { add_cpus(text_of(item, cpus_form), workers.cpus); });
  }
}

Node show_cpus(const Workers& workers) {
  return show_list(workers.cpus, [](unsigned cpu) { return Node::scalar(std::to_string(cpu)); });
}

void read_worker_entry(const Node& node, Config& config, Problems& problems) {
  Workers workers;
  read_map(node, worker_keys(), workers, problems);
  if (workers.device.empty()) return;
  for (const Workers& other : config.workers) {
    if (other.device == workers.device &&
        (!other.port || !workers.port || other.port == workers.port)) {
      throw BadValue(fmt::format("{} already has workers; give all its CPUs in one entry",
                                 quote(workers.device)));
    }
  }
  config.workers.push_back(std::move(workers));
}

void read_workers(const Node& node, Config& config, Problems& problems) {
  const auto items = items_of(node, max_worker_entries);
  if (items.size() == 1 && is_word(items.front().text, "auto")) return;
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] { read_worker_entry(item, config, problems); });
  }
}

Node show_workers(const Config& config) {
  if (config.workers.empty()) return Node::scalar("auto");
  return show_list(config.workers,
                   [](const Workers& workers) { return show_map(worker_keys(), workers); });
}

void add_route(const Node& node, Config& config, Problems& problems) {
  std::optional<Route> read = read_route(node, problems);
  if (!read) return;
  const Route& route = config.routes.emplace_back(std::move(*read));
  const auto file_of = [](const Route& any) {
    return std::filesystem::path(any.kind->capture(any).path).lexically_normal();
  };
  const std::filesystem::path file = file_of(route);
  if (file.empty()) return;
  const auto writes_there = [&](const Route& any) { return file_of(any) == file; };
  if (std::ranges::count_if(config.routes, writes_there) > 1) {
    problems.add(node.find("capture")->origin, "another route writes this file; give each its own");
  }
}

Node show_written_routes(const Config& config) {
  Node list{.kind = Node::Kind::list};
  for (const Route& route : config.routes) {
    if (route.parent.empty()) list.children.push_back(show_route(route));
  }
  return config.routes.empty() ? Node() : list;
}

Key<Config> http_names_key() {
  return {{.name = "http_names",
           .help = "A further host name by which browsers and scrapers may reach `http`",
           .placeholder = "NAME",
           .expected = "a list of up to 64 host names",
           .list = true},
          [](const Node& node, Config& config, Problems& problems) {
            constexpr std::size_t max_names = 64;
            for (const Node& item : items_of(node, max_names)) {
              problems.attempt(item.origin, [&] {
                config.http_names.push_back(parse_host(text_of(item, "a host name")).host);
              });
            }
          },
          [](const Config& config) { return show_list(config.http_names, Node::scalar); }};
}

void read_routes(const Node& node, Config& config, Problems& problems) {
  const auto items = items_of(node, max_routes);
  if (items.empty()) throw BadValue("is empty; give at least one route, with listen and to");
  for (const Node& item : items) {
    problems.attempt(item.origin, [&] { add_route(item, config, problems); });
  }
}

Key<Config> http_key() {
  static constexpr std::string_view form = "ADDRESS:PORT, or off";
  return {
      {"http", "The address on which the relay serves metrics, health checks and the status page",
       "ADDRESS:PORT", std::string(form)},
      [](const Node& node, Config& config, Problems& /*problems*/) {
        const std::string_view text = text_of(node, form);
        if (is_word(text, "off")) return;
        config.http = parse_endpoint(text, 0);
        config.http->origin = node.origin;
        if (is_gid(*config.http) || is_multicast(*config.http)) {
          reject_value(text, "an IP address of this machine");
        }
      },
      [](const Config& config) {
        return Node::scalar(config.http ? config.http->to_string() : "off");
      }};
}

}  // namespace

const Keys<log::Settings>& log_keys() {
  using log::Settings;
  static const Keys<Settings> keys{
      field<Settings>(
          "prefix", &Settings::prefix, text_up_to(64, "TEXT"),
          "Text that is put on every log line, to tell this relay's lines from another's"),
      field<Settings>("level", &Settings::level, word_among({"debug", "info", "warning", "error"}),
                      "The lowest severity that is logged"),
      field<Settings>("format", &Settings::format, word_among({"text", "json"}),
                      "The format of log lines"),
  };
  return keys;
}

const Keys<Workers>& worker_keys() {
  static const Keys<Workers> keys{
      {{.name = "device",
        .help = "The RDMA device, port or network interface that these workers serve",
        .expected = std::string(device_form),
        .required = true},
       read_device,
       show_device},
      {{.name = "cpus",
        .help = "The CPUs of the workers. One worker is pinned to each",
        .expected = std::string(cpus_form),
        .required = true,
        .list = true},
       read_cpus,
       show_cpus},
  };
  return keys;
}

const Keys<Config>& top_level_keys() {
  static const Keys<Config> keys{
      {{.name = "log",
        .help = "The settings of the log",
        .expected = "a map of prefix, level and format",
        .map_keys = describe_map(log_keys()),
        .map_only = true,
        .default_text = "the defaults of its keys"},
       [](const Node& node, Config& config, Problems& problems) {
         read_map(node, log_keys(), config.log, problems);
       },
       [](const Config& config) { return show_map(log_keys(), config.log); }},
      field<Config>("memory_limit", &Config::memory_limit,
                    or_word("auto", size_between(4096, 1ULL << 46)),
                    "The most buffer memory for all connections together. `auto` is half of the "
                    "memory of the machine or its cgroup"),
      field<Config>("spin", &Config::spin, or_word("forever", duration_between(0s, 1h)),
                    "How long an idle worker polls before it sleeps"),
      field<Config>("data_path", &Config::data_path, word_among({"verbs", "mlx5"}),
                    "How workers post to a card and poll it. `mlx5` bypasses libibverbs and uses a "
                    "ConnectX's rings directly"),
      field<Config>("stop_timeout", &Config::stop_timeout, duration_between(0s, 24h),
                    "How long the relay may take to close its connections in order after SIGTERM"),
      field<Config>("admin_socket", &Config::admin_socket,
                    path_or("auto", sizeof(sockaddr_un::sun_path) - 1),
                    "The Unix socket for commands such as `status`, `reload` and `drain`. `auto` "
                    "is `/run/ibrelay/admin.sock` for root and for the service"),
      http_key(),
      http_names_key(),
      field<Config>("client_metrics", &Config::client_metrics,
                    or_word("off", number_between(1, 1000)),
                    "How many of the busiest clients have metrics of their own"),
      {{.name = "workers",
        .help = "The CPUs that serve a device, such as `{device: mlx5_0, cpus: [2, 3]}`. `auto` "
                "gives each port in use one worker, on a nearby CPU",
        .placeholder = "ENTRY",
        .expected = "a list of maps with device and cpus, or auto",
        .list = true,
        .map_keys = describe_map(worker_keys())},
       read_workers,
       show_workers},
      {{.name = "routes",
        .help = "The routes that the relay serves. There may be up to 1,024",
        .expected = "a list of routes, each with listen and to",
        .required = true,
        .list = true,
        .map_keys = describe_map(route_keys()),
        .map_only = true},
       read_routes,
       show_written_routes},
  };
  return keys;
}

}  // namespace ibrelay::config
