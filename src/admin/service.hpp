#pragma once

#include <chrono>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace ibrelay::admin {

using Json = nlohmann::json;

/// Rises only if a field of the status changes its meaning or goes away.
inline constexpr int status_schema = 1;
inline constexpr std::chrono::hours longest_deadline{7 * 24};

/// Whatever answers an operator. The admin socket and the HTTP server know nothing else.
///
///     "command"  its other fields                    reply
///     status     connections (true to list them)     see docs/monitoring.md
///     ready                                          ready, obstacle
///     reload                                         needs_restart
///     drain      route, backend, deadline_seconds    remaining
///     remaining  route, backend                      remaining
///     resume     route, backend                      still_draining
///     close      id                                  found
///     upgrade    deadline_seconds                    pid, version, old_engines
///
/// A supervisor adds `unresponsive` to the reply to drain, remaining, resume and close: the pids of
/// the engines that gave none. It leaves out the other fields if no engine replied.
///
/// A failure's reply has `error`, and `bad_input` if the request or the file is at fault.
class Service {
 public:
  virtual ~Service() = default;

  /// May block and throw. Several threads call it at once, but never the control thread.
  virtual Json handle(const Json& request) = 0;
};

/// What `work` returns, or its exception as a failure's reply. std::invalid_argument is bad input.
Json reply_of(const std::function<Json()>& work);
/// Calls handle() through reply_of().
Json answer(Service& service, const Json& request);
/// Like answer(), with the request and the reply each as a line of JSON.
std::string answer_line(Service& service, std::string_view request);

/// The JSON as one line, with its newline. Bytes that are not UTF-8 are replaced.
std::string to_line(const Json& value);

}  // namespace ibrelay::admin
