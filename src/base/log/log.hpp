#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace ibrelay::log {

enum class Level : std::uint8_t { debug, info, warning, error };
enum class Format : std::uint8_t { text, json };

struct Settings {
  std::string prefix = "ibrelay";
  Level level = Level::info;
  Format format = Format::text;

  bool operator==(const Settings&) const = default;
};

struct Field {
  std::string_view name;
  std::variant<std::string, std::uint64_t, double> value;
};

using Fields = std::vector<Field>;

class Writer;

/// Writes one line for each entry. Any thread but a worker may call it. Values are escaped, so no
/// text can forge a line or a field.
class Log {
 public:
  using Sink = std::function<void(std::string_view line)>;

  /// Writes to standard error, or to `descriptor`, and never waits for it. See Writer.
  explicit Log(Settings settings, int descriptor = 2);
  /// Passes each line to `sink`, on the thread that logs it.
  Log(Settings settings, Sink sink);
  ~Log();

  void configure(Settings settings);
  /// Waits up to a second for queued lines to be written. Call it before an exit that runs no
  /// destructors.
  void flush();

  void write(Level level, std::string_view message, const Fields& fields = {});
  /// Writes the line whatever the configured level. It is for the lines that report lost messages.
  void write_always(Level level, std::string_view message, const Fields& fields);

  void debug(std::string_view message, const Fields& fields = {}) {
    write(Level::debug, message, fields);
  }
  void info(std::string_view message, const Fields& fields = {}) {
    write(Level::info, message, fields);
  }
  void warning(std::string_view message, const Fields& fields = {}) {
    write(Level::warning, message, fields);
  }
  void error(std::string_view message, const Fields& fields = {}) {
    write(Level::error, message, fields);
  }

 private:
  void emit(Level level, std::string_view message, const Fields& fields);
  [[nodiscard]] std::string line_of(Level level, std::string_view message,
                                    const Fields& fields) const;

  std::mutex mutex_;
  Settings settings_;
  Sink sink_;
  std::unique_ptr<Writer> writer_;
};

std::string_view name_of(Level level);

}  // namespace ibrelay::log
