#include "admin/server/frontend.hpp"

#include <fmt/format.h>
#include <sys/eventfd.h>

#include <nlohmann/json.hpp>

#include "admin/server/systemd.hpp"

namespace ibrelay::admin {
namespace {

std::string respond_on_socket(Service& service, const Received& request) {
  if (request.outcome == Received::Outcome::complete) return answer_line(service, request.text);
  return to_line(
      {{"error", "a request is one line of at most 8 KiB, sent within 10 s"}, {"bad_input", true}});
}

log::Fields fields_of_request(const Json& request) {
  log::Fields fields;
  for (const char* name : {"command", "route", "backend", "client", "host", "deadline_seconds",
                           "id", "max_bandwidth", "max_rate"}) {
    const Json value = request.value(name, Json(""));
    log::Field field{name};
    if (value.is_number_unsigned()) {
      field.value = value.get<std::uint64_t>();
    } else if (value.is_number()) {
      field.value = value.get<double>();
    } else if (value.is_string() && value != "") {
      field.value = value.get<std::string>();
    } else {
      continue;
    }
    fields.push_back(field);
  }
  return fields;
}

}  // namespace

Frontend::Frontend(const config::Config& config, Service& service, log::Log& log)
    : service_(service), log_(log) {
  if (config.http) {
    std::vector<std::string> names = config.http_names;
    names.push_back(config.http->host);
    http_.emplace(config.http->address.value(), static_cast<Service&>(*this), names);
  }
  open_socket(config.admin_socket);
  if (socket_) {
    const auto respond = [this](const Received& request) {
      return respond_on_socket(*this, request);
    };
    socket_server_.emplace(
        socket_->fd(),
        RequestServer::Protocol{.name = "admin", .delimiters = {"\n"}, .respond = respond});
  }
  reloader_.emplace(static_cast<os::Loop&>(*this), "reload", std::nullopt);
}

Frontend::~Frontend() {
  // These members' threads make virtual calls on this object, so they must stop before any part of
  // it is destroyed.
  reloader_.reset();
  http_.reset();
  socket_server_.reset();
}

void Frontend::open_socket(const std::string& path) {
  if (!path.empty()) {
    socket_.emplace(path);
    return;
  }
  try {
    socket_.emplace(SocketFile::at_default_path());
  } catch (const Error& error) {
    return log_.warning("running without an admin socket", {{"detail", error.what()}});
  }
  if (socket_->path() != find_default_socket()) {
    log_.info("another relay has the default admin socket", {{"admin_socket", socket_->path()}});
  }
}

Json Frontend::handle(const Json& request) {
  const std::string command = request.at("command");
  if (command == "reload") return reload(request);
  Json reply = answer(service_, request);
  if (command == "status" && !reply.contains("error")) slow_sides_.annotate(reply);
  if (command == "upgrade" && reply.contains("error")) {
    log_.error("upgrade failed", {{"detail", reply.value("error", "")}});
  }
  const bool changes =
      command != "status" && command != "ready" && command != "remaining" && command != "settings";
  if (changes && !reply.contains("error") && reply.value("found", true)) {
    log_.info("operator command", fields_of_request(request));
  }
  return reply;
}

Json Frontend::reload(const Json& request) {
  const std::scoped_lock one_at_a_time(reloading_);
  const auto now = os::SteadyClock().now().time_since_epoch();
  notify_systemd(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now / std::chrono::microseconds(1)));
  Json reply = answer(service_, request);
  notify_systemd("READY=1");
  if (reply.contains("error")) {
    log_.error("reload failed", {{"detail", reply.value("error", "")}});
    return reply;
  }
  log_.info("reloaded");
  for (const Json& key : reply.value("needs_restart", Json::array())) {
    log_.warning("setting needs a restart", {{"key", key.get<std::string>()}});
  }
  return reply;
}

os::TimePoint Frontend::turn(const os::Clock& /*clock*/) {
  eventfd_t count = 0;
  if (eventfd_read(reload_requested_.fd(), &count) == 0) answer(*this, {{"command", "reload"}});
  return os::never;
}

}  // namespace ibrelay::admin
