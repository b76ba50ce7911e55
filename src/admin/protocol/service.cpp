#include "admin/protocol/service.hpp"

#include <nlohmann/json.hpp>

#include "config/problems.hpp"

namespace ibrelay::admin {
namespace {

Json bad_input(const std::string& why) { return {{"error", why}, {"bad_input", true}}; }

}  // namespace

Json reply_of(const std::function<Json()>& work) {
  try {
    return work();
  } catch (const Json::exception& error) {
    return bad_input(std::string("malformed request: ") + error.what());
  } catch (const config::Invalid& error) {
    return bad_input(error.what());
  } catch (const std::invalid_argument& error) {
    return bad_input(error.what());
  } catch (const std::exception& error) {
    return {{"error", error.what()}};
  }
}

Json answer(Service& service, const Json& request) {
  return reply_of([&] { return service.handle(request); });
}

std::string answer_line(Service& service, std::string_view request) {
  const Json parsed = Json::parse(request, nullptr, /*allow_exceptions=*/false);
  const auto is_nested = [](const Json& field) { return field.is_structured(); };
  if (!parsed.is_object() || std::any_of(parsed.begin(), parsed.end(), is_nested)) {
    return to_line(bad_input("a request is one line that holds a JSON object, with no nesting"));
  }
  return to_line(answer(service, parsed));
}

std::string to_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace ibrelay::admin
