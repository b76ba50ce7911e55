#include "control/status/event_log.hpp"

#include <cmath>

namespace ibrelay::control {
namespace {

constexpr std::uint32_t closes_per_second = 200;
constexpr std::uint32_t closes_in_a_burst = 5000;
constexpr std::uint32_t warnings_per_second = 2;
constexpr std::uint32_t warnings_in_a_burst = 20;
constexpr auto summary_interval = std::chrono::seconds(5);

void add_close_reason(log::Fields& fields, const CloseReason& reason) {
  fields.push_back({"reason", std::string(name_of(reason.code))});
  if (!reason.detail.empty()) fields.push_back({"detail", reason.detail});
}

void add_identity(log::Fields& fields, const ConnectionStatus& connection) {
  if (!connection.identity) return;
  fields.insert(fields.end(), {{"host", connection.identity->host},
                               {"subsystem", connection.identity->subsystem}});
  if (connection.group == 0) return;
  fields.insert(fields.end(), {{"queue", std::uint64_t{connection.identity->queue}},
                               {"group", connection.group}});
}

double rounded_seconds(os::Duration duration) {
  return std::round(os::in_seconds(duration) * 1000) / 1000;
}

}  // namespace

void EventLog::closed(const ConnectionStatus& connection, const CloseReason& reason,
                      bool abnormal) {
  if (!abnormal && !allows(closes_, closes_per_second, closes_in_a_burst)) return;
  const Totals& totals = connection.totals;
  log::Fields fields{{"id", connection.id},
                     {"route", connection.route},
                     {"client", connection.legs.client.peer.to_string()},
                     {"listener", connection.legs.client.local.to_string()},
                     {"source", connection.legs.server.local.to_string()},
                     {"server", connection.legs.server.peer.to_string()},
                     {"client_messages", totals.from.client.received},
                     {"client_bytes", totals.from.client.bytes},
                     {"server_messages", totals.from.server.received},
                     {"server_bytes", totals.from.server.bytes}};
  if (totals.pulled_bytes + totals.pushed_bytes != 0) {
    fields.insert(fields.end(),
                  {{"pulled_bytes", totals.pulled_bytes}, {"pushed_bytes", totals.pushed_bytes}});
  }
  add_identity(fields, connection);
  if (totals.commands) {
    const auto all = totals.commands->all();
    fields.insert(fields.end(), {{"commands", all.commands}, {"command_errors", all.errors}});
  }
  for (const auto& [cause, count] : totals.drops) fields.push_back({cause, count});
  if (totals.from.client.abandoned + totals.from.server.abandoned != 0) {
    fields.insert(fields.end(), {{"client_abandoned", totals.from.client.abandoned},
                                 {"server_abandoned", totals.from.server.abandoned}});
  }
  if (abnormal) {
    fields.insert(fields.end(), {{"client_unconfirmed", totals.from.client.unconfirmed},
                                 {"client_discarded", totals.from.client.discarded},
                                 {"server_unconfirmed", totals.from.server.unconfirmed},
                                 {"server_discarded", totals.from.server.discarded}});
  }
  fields.push_back({"seconds", rounded_seconds(connection.age)});
  add_close_reason(fields, reason);
  if (abnormal) {
    log_.write_always(log::Level::warning, "connection closed abnormally", fields);
  } else {
    log_.info("connection closed", fields);
  }
}

void EventLog::rejected(const std::string& route, const Address& client,
                        const CloseReason& reason) {
  if (!allows(rejections_, warnings_per_second, warnings_in_a_burst)) return;
  log::Fields fields{{"route", route}, {"client", client.to_string()}};
  add_close_reason(fields, reason);
  log_.warning("connection rejected", fields);
}

void EventLog::backend_up(const std::string& route, const std::string& backend) {
  warning("backend up", {{"route", route}, {"backend", backend}});
}

void EventLog::backend_down(const std::string& route, const std::string& backend,
                            const std::string& why) {
  warning("backend down", {{"route", route}, {"backend", backend}, {"detail", why}});
}

void EventLog::backlog_changed(const ConnectionStatus& connection, bool is_stuck) {
  log::Fields fields{{"id", connection.id},
                     {"route", connection.route},
                     {"client", connection.legs.client.peer.to_string()},
                     {"server", connection.legs.server.peer.to_string()}};
  add_identity(fields, connection);
  if (!is_stuck) return warning("commands no longer stuck", fields);
  const worker::Backlog& backlog = connection.usage.backlog;
  fields.insert(fields.end(), {{"outstanding", backlog.commands},
                               {"oldest_seconds", rounded_seconds(backlog.oldest)},
                               {"oldest_at", std::string(name_of(backlog.oldest_at))}});
  warning("commands stuck", fields);
}

void EventLog::warning(std::string_view message, const log::Fields& fields) {
  if (allows(warnings_, warnings_per_second, warnings_in_a_burst)) {
    log_.warning(message, fields);
  }
}

bool EventLog::allows(os::TokenBucket& bucket, std::uint32_t per_second, std::uint32_t burst) {
  if (bucket.try_take(timers_.now(), per_second, burst)) return true;
  if (suppressed_++ == 0) {
    summary_.after(summary_interval, [this] {
      log_.warning("log lines suppressed", {{"count", std::exchange(suppressed_, 0)}});
    });
  }
  return false;
}

}  // namespace ibrelay::control
