#include "base/log/log.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "base/log/writer.hpp"

namespace ibrelay::log {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json to_json(const Field& field) {
  return std::visit([](const auto& value) { return Json(value); }, field.value);
}

bool is_plain(char letter) { return letter > ' ' && letter < 0x7f && letter != '"'; }

std::string as_word(const Field& field) {
  const auto* text = std::get_if<std::string>(&field.value);
  if (text != nullptr && !text->empty() && std::ranges::all_of(*text, is_plain)) return *text;
  return dump(to_json(field));
}

std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    line += code < ' ' || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, letter);
  }
  return line;
}

std::string timestamp() {
  using std::chrono::system_clock;
  const auto now = system_clock::now();
  const auto milliseconds = now.time_since_epoch() / std::chrono::milliseconds(1) % 1000;
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(system_clock::to_time_t(now)), milliseconds);
}

}  // namespace

std::string_view name_of(Level level) {
  switch (level) {
    case Level::debug: return "debug";
    case Level::info: return "info";
    case Level::warning: return "warning";
    case Level::error: break;
  }
  return "error";
}

Log::Log(Settings settings, int descriptor)
    : settings_(std::move(settings)), writer_(std::make_unique<Writer>(descriptor)) {}

Log::Log(Settings settings, Sink sink) : settings_(std::move(settings)), sink_(std::move(sink)) {}

Log::~Log() = default;

void Log::flush() {
  if (writer_) writer_->flush();
}

void Log::configure(Settings settings) {
  const std::scoped_lock lock(mutex_);
  settings_ = std::move(settings);
}

void Log::write(Level level, std::string_view message, const Fields& fields) {
  const std::scoped_lock lock(mutex_);
  if (level >= settings_.level) emit(level, message, fields);
}

void Log::write_always(Level level, std::string_view message, const Fields& fields) {
  const std::scoped_lock lock(mutex_);
  emit(level, message, fields);
}

void Log::emit(Level level, std::string_view message, const Fields& fields) {
  if (!writer_) return sink_(line_of(level, message, fields));
  writer_->write(line_of(level, message, fields), [this](std::uint64_t count) {
    return line_of(Level::warning, "log lines dropped",
                   {{"count", count}, {"detail", "standard error was not being read"}});
  });
}

std::string Log::line_of(Level level, std::string_view message, const Fields& fields) const {
  std::string line;
  if (settings_.format == Format::json) {
    Json entry{{"time", timestamp()},
               {"prefix", settings_.prefix},
               {"level", name_of(level)},
               {"message", message}};
    for (const Field& field : fields) entry[std::string(field.name)] = to_json(field);
    line = dump(entry);
  } else {
    line = fmt::format("{} {} {}: {}", timestamp(), on_one_line(settings_.prefix), name_of(level),
                       on_one_line(message));
    for (const Field& field : fields) line += fmt::format(" {}={}", field.name, as_word(field));
  }
  return line + '\n';
}

}  // namespace ibrelay::log
