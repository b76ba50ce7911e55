#include "tools/soak/report.hpp"

#include <fmt/format.h>

#include "admin/views/cells.hpp"
#include "admin/views/table.hpp"
#include "config/units.hpp"
#include "tools/soak/relay_files.hpp"

namespace ibrelay::soak {
namespace {

std::string events_table(const Report& report) {
  admin::Table table(
      {"DATA PATH", ">RELOADS", ">UPGRADES", ">KILLS", ">SLOWEST RECOVERY", "WORKERS"});
  for (const auto& [path, events] : report.events) {
    table.add(
        {std::string(name_of(path)), std::to_string(events.reloads),
         std::to_string(events.upgrades), std::to_string(events.kills),
         events.kills == 0 ? "-" : admin::as_time(os::in_seconds(events.slowest_recovery) * 1e6),
         fmt::format("{}", fmt::join(events.workers, ", "))});
  }
  return table.text();
}

std::string traffic_table(const Report& report) {
  admin::Table table({"DATA PATH", "ROUTE", ">CONNECTIONS", ">CUT", ">LOST", ">MESSAGES", ">WRITES",
                      ">READS", ">ATOMICS", ">CHECKED"});
  for (const auto& [key, totals] : report.totals) {
    const auto one_sided = [is_tunnel = key.second == Route::tunnel](std::uint64_t count) {
      return is_tunnel ? std::to_string(count) : "-";
    };
    const load::Counts& counts = totals.counts;
    table.add({std::string(name_of(key.first)), std::string(name_of(key.second)),
               std::to_string(totals.completed + totals.cut), std::to_string(totals.cut),
               std::to_string(totals.lost), std::to_string(counts.messages),
               one_sided(counts.writes), one_sided(counts.reads), one_sided(counts.atomics),
               admin::as_size(static_cast<double>(counts.bytes))});
  }
  return table.text();
}

std::string verdict_of(const Report& report) {
  const std::string elapsed =
      admin::as_age(static_cast<std::uint64_t>(report.elapsed / std::chrono::seconds(1)));
  if (!report.failure.empty()) {
    std::string text;
    if (!report.log.empty()) {
      text = fmt::format("The last lines of the logs:\n  {}\n\n", fmt::join(report.log, "\n  "));
    }
    return text + fmt::format("FAILED after {}, {}:\n  {}", elapsed, report.step, report.failure);
  }
  if (report.signal != 0) {
    return fmt::format("Interrupted after {}, {}. Nothing had failed.", elapsed, report.step);
  }
  return fmt::format("Passed after {}: every byte was checked, and no event cost more than it may.",
                     elapsed);
}

}  // namespace

std::string to_text(const Settings& settings) {
  std::string text = fmt::format("\nSoak with --soak {} --seed {} --timeout {}\n",
                                 config::format_duration(settings.duration), settings.seed,
                                 config::format_duration(settings.timeout));
  text += fmt::format("messages: sends of up to {}; window {}, max_inline_size off or {}\n",
                      config::format_size(largest_size_on(Route::messages)), relay_window,
                      other_inline_size);
  if (settings.no_tunnel_reason.empty()) {
    text +=
        fmt::format("tunnel: sends, writes and reads of up to {}{}; staging_size default or {}\n",
                    config::format_size(largest_size_on(Route::tunnel)),
                    settings.atomics ? ", and atomics" : "", other_staging_size);
    if (!settings.atomics) text += "atomics: not run, since a card here has none\n";
  } else {
    text += fmt::format("tunnel: not run, since {}\n", settings.no_tunnel_reason);
  }
  if (settings.direct_devices.empty()) {
    text += "data_path: mlx5: not run, since no card here can use it\n";
  }
  return text;
}

std::string to_text(const Report& report) {
  std::string text = events_table(report) + traffic_table(report) + '\n';
  if (report.stalls != 0) {
    text +=
        fmt::format("Times that the relay logged \"engine not responding\": {}\n", report.stalls);
  }
  return text + verdict_of(report) + '\n';
}

}  // namespace ibrelay::soak
