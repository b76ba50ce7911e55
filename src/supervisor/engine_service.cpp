#include "supervisor/engine_service.hpp"

#include <sys/socket.h>

#include <nlohmann/json.hpp>

#include "admin/protocol/stream.hpp"
#include "supervisor/engine_startup.hpp"

namespace ibrelay::supervisor {

EngineService::EngineService(control::Relay& relay, std::vector<os::Descriptor> sockets)
    : relay_(relay), service_(relay, {}), sockets_(std::move(sockets)) {
  try {
    for (const os::Descriptor& socket : sockets_) {
      threads_.emplace_back([this, &socket] { answer_all(socket.get()); });
    }
  } catch (const std::system_error&) {
    end_threads();
    throw;
  }
}

EngineService::~EngineService() { end_threads(); }

void EngineService::end_threads() {
  service_.cancel_requests();
  for (const os::Descriptor& socket : sockets_) shutdown(socket.get(), SHUT_RD);
}

void EngineService::answer_all(int socket) {
  constexpr std::chrono::hours timeout{1};
  for (;;) {
    os::sleep_until(os::never, socket);
    const admin::Received line = admin::receive_until(socket, "\n", SIZE_MAX, timeout);
    if (line.outcome != admin::Received::Outcome::complete) return;
    const Json request = Json::parse(line.text, nullptr, /*allow_exceptions=*/false);
    admin::send_all(socket, admin::to_line(answer(*this, request)), timeout);
  }
}

Json EngineService::handle(const Json& request) {
  const std::string command = request.at("command");
  if (command == "started") return service_.start_progress();
  if (command == "status" && request.value("memory_only", false)) return service_.memory();
  if (command == "handover") return to_json(service_.handover());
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
