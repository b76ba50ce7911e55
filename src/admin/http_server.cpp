#include "admin/http_server.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <sstream>

// Only the request line matters here. HTTP libraries bring listeners of their own, which bound
// neither a request's size and time nor how many callers wait, as RequestServer does.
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
    case 431: return "Request Header Fields Too Large";
    default: return "Service Unavailable";
  }
}

std::string response_head(const Document& document) {
  return fmt::format(
      "HTTP/1.1 {} {}\r\nAllow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n"
      "Content-Length: {}\r\nContent-Type: {}\r\nX-Content-Type-Options: nosniff\r\n\r\n",
      document.status, reason_phrase(document.status), document.body.size(), document.type);
}

std::string response(const Document& document) { return response_head(document) + document.body; }

}  // namespace

HttpServer::HttpServer(const Address& address, Service& service)
    : listener_(listen_for_http(address)),
      endpoints_(service),
      server_(listener_.get(),
              {.name = "http", .ending = "\r\n\r\n", .respond = [this](const Received& request) {
                 return respond(request);
               }}) {}

std::string HttpServer::respond(const Received& request) {
  if (request.outcome == Received::Outcome::too_slow) return response({408});
  if (request.outcome == Received::Outcome::too_long) return response({431});
  std::string method;
  std::string target;
  std::string version;
  std::istringstream(request.text.substr(0, request.text.find('\r'))) >> method >> target >>
      version;
  if (version != "HTTP/1.0" && version != "HTTP/1.1") return response({400});
  if (method != "GET" && method != "HEAD") return response({405, "this server is read-only\n"});
  const Document document = endpoints_.get(target.substr(0, target.find('?')));
  return method == "HEAD" ? response_head(document) : response(document);
}

Address HttpServer::address() const {
  Address bound;
  socklen_t size = sizeof(sockaddr_storage);
  getsockname(listener_.get(), bound.get(), &size);
  return bound;
}

}  // namespace ibrelay::admin
