#include "admin/http_server.hpp"

#include <httplib.h>

#include <mutex>

#include "admin/endpoints.hpp"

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

std::string bare_refusal(const std::string& status) {
  return "HTTP/1.1 " + status + "\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
}

}  // namespace

/// httplib reads and writes the protocol, but from memory: its own listener bounds neither a
/// request's size and time nor how many wait.
class HttpServer::Responder : private httplib::Server {
 public:
  explicit Responder(Service& service) {
    set_default_headers({{"Cache-Control", "no-store"}, {"X-Content-Type-Options", "nosniff"}});
    set_pre_routing_handler([&service](const httplib::Request& request, httplib::Response& reply) {
      const bool reads = request.method == "GET" || request.method == "HEAD";
      const Document document =
          reads ? document_at(request.path, service) : Document{405, "this server is read-only\n"};
      if (!reads) reply.set_header("Allow", "GET, HEAD");
      reply.status = document.status;
      reply.set_content(document.body, document.type);
      return HandlerResponse::Handled;
    });
  }

  std::string respond(const Received& request) {
    if (request.outcome == Received::Outcome::too_slow) return bare_refusal("408 Request Timeout");
    if (request.outcome == Received::Outcome::too_long) {
      return bare_refusal("431 Request Header Fields Too Large");
    }
    // One at a time, with a rest between, so that a flood takes little of the control thread.
    const std::scoped_lock lock(mutex_);
    std::this_thread::sleep_until(rested_);
    httplib::detail::BufferStream buffer;
    buffer.write(request.text.data(), request.text.size());
    bool closed = false;
    process_request(buffer, /*close_connection=*/true, closed, [](httplib::Request& parsed) {
      // Each would let a short request cost much memory or time.
      parsed.ranges.clear();
      parsed.headers.erase("Accept-Encoding");
    });
    rested_ = os::SteadyClock().now() + std::chrono::milliseconds(20);
    return buffer.get_buffer().substr(request.text.size());
  }

 private:
  std::mutex mutex_;
  os::TimePoint rested_;
};

HttpServer::HttpServer(const Address& address, Service& service)
    : listener_(listen_for_http(address)),
      responder_(std::make_unique<Responder>(service)),
      server_(listener_.get(),
              {.name = "http", .ending = "\r\n\r\n", .respond = [this](const Received& request) {
                 return responder_->respond(request);
               }}) {}

HttpServer::~HttpServer() = default;

Address HttpServer::address() const {
  Address bound;
  socklen_t size = sizeof(sockaddr_storage);
  getsockname(listener_.get(), bound.get(), &size);
  return bound;
}

}  // namespace ibrelay::admin
