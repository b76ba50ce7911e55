#include "supervisor/request_queue.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "admin/protocol/service.hpp"
#include "admin/protocol/stream.hpp"

namespace ibrelay::supervisor {
namespace {

/// Waits in short steps, so that a pause of the whole machine uses up one step and not the whole
/// timeout.
bool await_readable(int socket, std::chrono::milliseconds timeout) {
  constexpr std::chrono::milliseconds step{50};
  pollfd watched{socket, POLLIN};
  for (auto steps = timeout / step; steps > 0; --steps) {
    if (poll(&watched, 1, static_cast<int>(step.count())) > 0) return true;
  }
  return false;
}

}  // namespace

RequestQueue::RequestQueue(os::Descriptor socket, Hooks hooks)
    : socket_(std::move(socket)), hooks_(std::move(hooks)), thread_([this] { run(); }) {}

RequestQueue::~RequestQueue() {
  shutdown(socket_.get(), SHUT_RDWR);
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  changed_.notify_all();
}

RequestQueue::Handle RequestQueue::send(Json body, Delivery delivery) {
  Handle request = std::make_shared<Request>();
  request->body = std::move(body);
  const std::scoped_lock lock(mutex_);
  drop_abandoned();
  waiting_.push_back({request, delivery});
  changed_.notify_all();
  return request;
}

bool RequestQueue::is_idle() const {
  const std::scoped_lock lock(mutex_);
  return !busy_ && waiting_.empty();
}

void RequestQueue::drop_abandoned() {
  std::erase_if(waiting_, [](const Entry& entry) {
    return entry.delivery == Delivery::if_awaited && entry.request.use_count() == 1;
  });
}

void RequestQueue::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [this] {
      drop_abandoned();
      return closed_ || !waiting_.empty();
    });
    if (closed_) return;
    const Handle request = std::move(waiting_.front().request);
    waiting_.pop_front();
    busy_ = true;
    lock.unlock();
    Json reply = exchange(request->body);
    if (reply.is_object()) hooks_.on_reply(reply);
    request->promise.set_value(std::move(reply));
    lock.lock();
    busy_ = false;
  }
}

RequestQueue::Json RequestQueue::exchange(const Json& body) {
  using namespace std::chrono_literals;
  // The wait is in effect endless. If a request timed out, its late reply would be mistaken for the
  // reply to the next.
  constexpr std::chrono::days max_wait{20};
  if (!admin::send_all(socket_.get(), admin::to_line(body), max_wait)) return {};
  // The first reply may take longer, because an engine reads its configuration before it answers.
  if (!await_readable(socket_.get(), has_replied_ ? 700ms : 30'000ms)) set_overdue(true);
  const admin::Received line = admin::receive_until(socket_.get(), "\n", SIZE_MAX, max_wait);
  if (line.outcome != admin::Received::Outcome::complete) {
    shutdown(socket_.get(), SHUT_RDWR);
    return {};
  }
  has_replied_ = true;
  set_overdue(false);
  Json reply = Json::parse(line.text, nullptr, /*allow_exceptions=*/false);
  return reply.is_object() ? std::move(reply) : Json();
}

void RequestQueue::set_overdue(bool overdue) {
  if (overdue_.exchange(overdue) != overdue && hooks_.on_overdue) hooks_.on_overdue(overdue);
}

}  // namespace ibrelay::supervisor
