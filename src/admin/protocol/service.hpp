#pragma once

#include <chrono>
#include <functional>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace ibrelay::admin {

using Json = nlohmann::json;

/// The version of the status JSON. It rises only if a field changes its meaning or is removed.
inline constexpr int status_schema = 1;
inline constexpr std::chrono::hours max_deadline{7 * 24};

/// Handles an operator's requests. The admin socket and the HTTP server use only this interface.
///
///     "command"  its other fields                    reply
///     status     connections (true to list them)     see docs/monitoring.md
///     ready                                          ready, obstacle
///     settings                                       yaml, path, flags
///     reload                                         needs_restart
///     drain      route, backend, deadline_seconds    remaining
///     remaining  route, backend                      remaining
///     resume     route, backend                      still_draining
///     close      id                                  found
///     close      client, route                       closing
///     limit      route, client, max_bandwidth,       held, overridden
///                max_rate
///     unlimit    route, client                       found
///     upgrade    deadline_seconds                    pid, version, old_engines
///
/// Drain, remaining and resume also take `client` in place of `backend`. Limit and unlimit also
/// take `host` in place of `client`. A limit's rates are numbers, of which 0 means off.
///
/// A supervisor adds `unresponsive` to the reply to drain, remaining, resume, close, limit and
/// unlimit: the pids of the engines that gave none. It leaves out the other fields if no engine
/// replied.
///
/// An error reply has `error`, and `bad_input` if the request or the file is at fault.
class Service {
 public:
  virtual ~Service() = default;

  /// May block and throw. Several threads call it at once, but never the control thread.
  virtual Json handle(const Json& request) = 0;
};

/// Returns the result of `work`, or turns its exception into an error reply. A
/// std::invalid_argument counts as bad input.
Json reply_of(const std::function<Json()>& work);
/// Calls handle() through reply_of().
Json answer(Service& service, const Json& request);
/// Like answer(), with the request and the reply each as a line of JSON.
std::string answer_line(Service& service, std::string_view request);

/// Serialises JSON as one line, with its newline. Bytes that are not UTF-8 are replaced.
std::string to_line(const Json& value);

}  // namespace ibrelay::admin
