#include "base/log/log.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "base/log/writer.hpp"
#include "support/catch.hpp"

namespace ibrelay::log {
namespace {

struct Pipe {
  Pipe() { REQUIRE(pipe(ends.data()) == 0); }
  ~Pipe() {
    for (const int end : ends) close(end);
  }

  /// Reads on until a whole line that holds `text` has come.
  void read_past(const std::string& text) {
    std::array<char, 65536> piece{};
    while (!seen.ends_with('\n') || seen.find(text) == std::string::npos) {
      const ssize_t count = read(ends[0], piece.data(), piece.size());
      REQUIRE(count > 0);
      seen.append(piece.data(), static_cast<std::size_t>(count));
    }
  }

  [[nodiscard]] std::size_t count_of(const std::string& text) const {
    std::size_t count = 0;
    for (auto at = seen.find(text); at != std::string::npos; at = seen.find(text, at + 1)) ++count;
    return count;
  }

  std::array<int, 2> ends{};
  std::string seen;
};

TEST_CASE_METHOD(Pipe, "a log that nobody reads drops lines, and says how many when it clears") {
  SECTION("blocking") {}
  SECTION("left non-blocking by another program") { fcntl(ends[1], F_SETFL, O_NONBLOCK); }
  constexpr std::size_t line_size = 4000;
  constexpr std::size_t lines = 2 * Writer::max_queued_bytes / line_size;
  Log log({}, ends[1]);
  for (std::size_t line = 0; line < lines; ++line) log.info(std::string(line_size, 'x'));

  read_past("log lines dropped");
  const std::size_t written = count_of("info: x");
  CHECK(written * line_size > Writer::max_queued_bytes * 9 / 10);
  CHECK(count_of("warning: log lines dropped count=" + std::to_string(lines - written) + ' ') == 1);
  log.info("afterwards");
  read_past("afterwards");
  CHECK(count_of("log lines dropped") == 1);
}

TEST_CASE_METHOD(Pipe, "a log ends although its reader has stalled") {
  const std::string line(200'000, 'x');
  std::optional<Log> log(std::in_place, Settings(), ends[1]);
  log->info(line);
  log.reset();
  read_past(line);
  CHECK(count_of("info: ") == 1);
}

}  // namespace
}  // namespace ibrelay::log
