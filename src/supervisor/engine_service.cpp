#include "supervisor/engine_service.hpp"

#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "admin/stream.hpp"
#include "supervisor/engine_startup.hpp"

namespace ibrelay::supervisor {

EngineService::EngineService(control::Relay& relay, os::Descriptor socket)
    : relay_(relay),
      service_(relay, {}),
      socket_(std::move(socket)),
      thread_([this] { answer_all(); }) {}

EngineService::~EngineService() {
  service_.abandon();
  shutdown(socket_.get(), SHUT_RD);
}

void EngineService::answer_all() {
  constexpr std::chrono::hours patience{1};
  for (;;) {
    os::sleep_until(os::never, socket_.get());
    const admin::Received line = admin::receive_until(socket_.get(), "\n", SIZE_MAX, patience);
    if (line.outcome != admin::Received::Outcome::whole) return;
    const Json request = Json::parse(line.text, nullptr, /*allow_exceptions=*/false);
    admin::send_whole(socket_.get(), admin::to_line(answer(*this, request)), patience);
  }
}

Json EngineService::handle(const Json& request) {
  const std::string command = request.at("command");
  if (command == "started") return {{"started", service_.has_started()}};
  if (command == "reload") return service_.reload(source_from(request.at("source")));
  if (command == "share") {
    relay_.post([&relay = relay_, held = request.at("memory_held_elsewhere").get<std::uint64_t>()] {
      relay.share_memory(held);
    });
  } else if (command == "stop") {
    relay_.post([&relay = relay_] { relay.stop(); });
  } else {
    return service_.handle(request);
  }
  return Json::object();
}

}  // namespace ibrelay::supervisor
