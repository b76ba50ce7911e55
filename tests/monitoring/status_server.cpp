// Usage: status_server [RECORDING]
//
// Runs the relay's HTTP server on loopback, prints its address, and ends with its standard input.
// Each request gets the next sample, or the next line of `ibrelay status --json --watch`.
#include <fstream>
#include <iostream>

#include "../unit/admin/sample_status.hpp"
#include "admin/server/http_server.hpp"

namespace ibrelay::admin {
namespace {

class Playback final : public Service {
 public:
  explicit Playback(const char* path) {
    if (path != nullptr) recording_.emplace(path);
  }

  Json handle(const Json& /*request*/) override {
    if (std::string line; recording_) {
      if (!std::getline(*recording_, line)) throw std::runtime_error("the recording has ended");
      return Json::parse(line);
    }
    control::Status status = samples::with_jobs(
        samples::with_storage(samples::status_after(++seconds_, samples::odd_name)));
    // Only the storage client keeps its stalled command, so that the route's slow side comes from
    // its lack of credit.
    status.routes[0].usage.backlog = {};
    status.routes[0].usage.credits.client.in_use = 64;
    status.routes[0].usage.blocked.client = 1;
    Json reply = to_status_json(status, false);
    reply["ports"][0]["errors"]["symbol_error"] = 2;
    slow_sides_.annotate(reply);
    return reply;
  }

 private:
  std::optional<std::ifstream> recording_;
  SlowSideDetector slow_sides_;
  std::uint64_t seconds_ = 0;
};

}  // namespace
}  // namespace ibrelay::admin

int main(int /*argc*/, char** argv) try {
  using namespace ibrelay;
  admin::Playback playback(argv[1]);
  const admin::HttpServer server(Address::from_numeric("127.0.0.1", 0).value(), playback);
  std::cout << server.address().to_string() << std::endl;
  std::cin.get();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
