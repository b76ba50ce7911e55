#include "admin/server/http_server.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <unistd.h>
#include <climits>
#include <sstream>
#include "config/text.hpp"

// No HTTP library is used, because only the request line and the Host header matter here. Libraries
// bring their own listeners, which do not limit a request's size and duration, or the number of
// waiting callers, as RequestServer does.
namespace ibrelay::admin {
namespace {

os::Descriptor listen_for_http(const Address& address) {
  os::Descriptor listener(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
                          "socket");
  const int on = 1;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (bind(listener.get(), address.get(), sizeof(sockaddr_storage)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    const int code = errno;
    throw Error("http " + address.to_string(), code,
                "set http to an address of this host, with a free port above 1023");
  }
  return listener;
}

std::string_view reason_phrase(int status) {
  switch (status) {
    case 200: return "OK";
    case 400: return "Bad Request";
    case 404: return "Not Found";
    case 405: return "Method Not Allowed";
    case 408: return "Request Timeout";
    case 421: return "Misdirected Request";
    case 431: return "Request Header Fields Too Large";
    default: return "Service Unavailable";
  }
}

std::string response_head(const HttpResponse& reply) {
  return fmt::format(
      "HTTP/1.1 {} {}\r\nAllow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n"
      "Content-Length: {}\r\nContent-Type: {}\r\nX-Content-Type-Options: nosniff\r\n\r\n",
      reply.status, reason_phrase(reply.status), reply.body.size(), reply.type);
}

std::string response(const HttpResponse& reply) { return response_head(reply) + reply.body; }

std::string canonical(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  return config::lower_case(name);
}

std::set<std::string> with_own_names(const std::vector<std::string>& given) {
  std::array<char, HOST_NAME_MAX + 1> own{};
  gethostname(own.data(), own.size() - 1);
  const std::string_view name = own.data();
  std::set<std::string> names{"localhost", canonical(name),
                              canonical(name.substr(0, name.find('.')))};
  for (const std::string& each : given) names.insert(canonical(each));
  return names;
}

/// A line may end in a bare line feed, as it does when someone types a request into nc.
std::string_view first_line_of(std::string_view text) {
  return text.substr(0, text.find_first_of("\r\n"));
}

/// Returns the name or address in the Host header, without its port, or "" if there is no header.
std::string host_of(const std::string& request) {
  constexpr std::string_view header = "\nhost:";
  const std::size_t start = config::lower_case(request).find(header);
  if (start == std::string::npos) return {};
  const std::string_view rest = std::string_view(request).substr(start + header.size());
  const std::string_view value = config::trim(first_line_of(rest));
  return canonical(value.starts_with('[') ? value.substr(1, value.find(']') - 1)
                                          : value.substr(0, value.find(':')));
}

}  // namespace

HttpServer::HttpServer(const Address& address, Service& service,
                       const std::vector<std::string>& names)
    : names_(with_own_names(names)),
      listener_(listen_for_http(address)),
      endpoints_(service),
      server_(listener_.get(),
              {.name = "http",
               .delimiters = {"\n\r\n", "\n\n"},
               .respond = [this](const Received& request) { return respond(request); }}) {}

std::string HttpServer::respond(const Received& request) {
  if (request.outcome == Received::Outcome::too_slow) return response({408});
  if (request.outcome == Received::Outcome::too_long) return response({431});
  std::string method;
  std::string target;
  std::string version;
  std::istringstream(std::string(first_line_of(request.text))) >> method >> target >> version;
  if (version != "HTTP/1.0" && version != "HTTP/1.1") return response({400});
  if (method != "GET" && method != "HEAD") return response({405, "this server is read-only\n"});
  if (const std::string host = host_of(request.text); !answers_to(host)) {
    return response({421, fmt::format("this relay does not answer to {}; use its address, or add "
                                      "that name to http_names\n",
                                      config::quote(host))});
  }
  const HttpResponse reply = endpoints_.get(target.substr(0, target.find('?')));
  return method == "HEAD" ? response_head(reply) : response(reply);
}

/// Guards against DNS rebinding: a web page can point its own name at this address, and then read
/// the status through its visitor's browser. A browser always sends that name as the Host.
bool HttpServer::answers_to(const std::string& host) const {
  return host.empty() || names_.contains(host) || Address::from_numeric(host, 0).has_value();
}

Address HttpServer::address() const {
  Address bound;
  socklen_t size = sizeof(sockaddr_storage);
  getsockname(listener_.get(), bound.get(), &size);
  return bound;
}

}  // namespace ibrelay::admin
