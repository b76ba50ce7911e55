#include "tools/load/session.hpp"

#include <algorithm>
#include <array>

namespace ibrelay::load {
namespace {

constexpr std::size_t cache_line = 64;
constexpr std::uint64_t first_receive_id = ~std::uint64_t{0};
/// This min_rnr_timer code means 60 us. A longer delay leaves a fast link idle whenever the
/// receiver falls behind.
constexpr std::uint8_t short_rnr_timer = 5;

static_assert(hello_size <= cache_line, "the smallest slot must hold a hello");

std::size_t stride_for(std::size_t size) {
  return (size + cache_line - 1) / cache_line * cache_line;
}

/// Returns false for a flushed work request, and throws for any other error. A flush is not
/// reported, because it only follows from a close or from an earlier error.
bool succeeded(const ibv_wc& completion, std::string_view call) {
  if (completion.status == IBV_WC_WR_FLUSH_ERR) return false;
  check_completion(completion, call);
  return true;
}

}  // namespace

ConnectionOptions Resources::connection_options() const {
  return {.depths = {.send = window, .receive = window}, .min_rnr_timer = short_rnr_timer};
}

Rings::Rings(const Plan& plan, bool sends_data, bool receives_data, std::uint32_t window)
    : send_stride(stride_for(sends_data ? plan.size : header_size)),
      receive_stride(stride_for(receives_data ? plan.size : header_size)),
      slots(window) {}

void Session::post_first_receive() {
  first_receive_ = connection_.allocate(cache_line);
  connection_.post_receive(first_receive_, first_receive_id);
}

void Session::open(const Plan& plan, Rings rings) {
  const RegisteredSpan memory = connection_.allocate(rings.bytes());
  plan_ = plan;
  rings_ = rings;
  send_ring_ = memory.first(rings.send_stride * rings.slots);
  receive_ring_ = memory.subspan(send_ring_.size(), rings.receive_stride * rings.slots);
  for (std::uint32_t slot = 0; slot < rings.slots; ++slot) post_slot(slot);
}

bool Session::poll() {
  const bool was_closed = connection_.state() == Connection::State::closed;
  std::array<ibv_wc, 32> space;

  const std::span<ibv_wc> sends = connection_.poll_sends(space);
  for (const ibv_wc& completion : sends) {
    if (!succeeded(completion, "send")) continue;
    if (completion.wr_id == data_id) {
      ++counts_.confirmed;
    } else if (completion.wr_id != 0) {
      on_result(completion.wr_id);
    }
  }

  const std::span<ibv_wc> receives = connection_.poll_receives(space);
  for (const ibv_wc& completion : receives) {
    if (!succeeded(completion, "receive")) {
      connection_.close();
    } else if (completion.wr_id == first_receive_id) {
      on_message(first_receive_.first(completion.byte_len));
    } else {
      on_message(
          receive_ring_.subspan(completion.wr_id * rings_.receive_stride, completion.byte_len));
      if (!was_closed) post_slot(completion.wr_id);
    }
  }
  has_ended_ = was_closed && receives.empty();
  return !sends.empty() || !receives.empty();
}

void Session::drain() {
  connection_.close();
  // Only flushes follow a failed work request, so each of the two queues throws at most once. More
  // errors mean that polling itself fails.
  for (int errors = 0; !has_ended_ && errors <= 2;) {
    try {
      poll();
    } catch (const Error&) {
      ++errors;
    }
  }
}

void Session::send_hello() {
  const RegisteredSpan message = next_send_slot(hello_size);
  write_hello(message, plan_);
  connection_.post_send(message);
}

void Session::send_header(Header header, std::span<const std::byte> body) {
  const RegisteredSpan message = next_send_slot(header_size + body.size());
  write_header(message, header);
  std::ranges::copy(body, message.begin() + header_size);
  connection_.post_send(message);
}

void Session::send_data_up_to(std::uint64_t total) {
  while (sent_ < total && can_send()) {
    const RegisteredSpan message = next_send_slot(size_of(plan_, sent_));
    write_data(message, plan_, sent_++);
    connection_.post_send(message, data_id);
  }
}

void Session::take_data(std::span<const std::byte> message) {
  check_data(message, plan_, counts_.messages);
  ++counts_.messages;
  counts_.bytes += message.size();
}

void Session::take_end(Header header) const {
  if (header.value != received()) throw FaultError(Fault::count);
}

// Sends complete in order, so while the queue has room the oldest slot is free.
RegisteredSpan Session::next_send_slot(std::size_t size) {
  const RegisteredSpan slot = send_ring_.subspan(next_slot_ * rings_.send_stride, size);
  if (++next_slot_ == rings_.slots) next_slot_ = 0;
  return slot;
}

void Session::post_slot(std::uint64_t slot) {
  const std::size_t stride = rings_.receive_stride;
  connection_.post_receive(receive_ring_.subspan(slot * stride, stride), slot);
}

}  // namespace ibrelay::load
