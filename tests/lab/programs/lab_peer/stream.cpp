#include "stream.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

namespace lab {
namespace {

ibv_wr_opcode opcode_of(Kind kind) {
  switch (kind) {
    case Kind::send: return IBV_WR_SEND;
    case Kind::send_with_immediate: return IBV_WR_SEND_WITH_IMM;
    case Kind::write_with_immediate: break;
  }
  return IBV_WR_RDMA_WRITE_WITH_IMM;
}

Kind kind_of(const ibv_wc& completion) {
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) return Kind::write_with_immediate;
  return (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? Kind::send_with_immediate : Kind::send;
}

void mark_last(Message& message) {
  message.kind = Kind::send_with_immediate;
  message.immediate |= last_message_flag;
}

}  // namespace

Stream::Stream(const Options& options, const Plan& plan, const Device& device, rdma_cm_id* id)
    : options_(options),
      plan_(plan),
      device_(device),
      id_(id),
      buffer_size_(options.buffer_size != 0 ? options.buffer_size : std::max(plan.max_size, 1U)),
      buffers_(std::size_t{buffer_size_} * options.depth),
      region_(device.domain, buffers_, IBV_ACCESS_LOCAL_WRITE),
      queue_(id->verbs, static_cast<int>(2 * options.depth), device.channel.get()),
      to_send_(options.is_client ? plan.messages : plan.replies),
      to_receive_(options.is_client ? plan.replies : plan.messages) {
  queue_->cq_context = id;
  ibv_qp_init_attr attributes{.send_cq = queue_.get(),
                              .recv_cq = queue_.get(),
                              .cap = {options.depth, options.depth, 1, 1, 0},
                              .qp_type = IBV_QPT_RC,
                              .sq_sig_all = 1};
  if (rdma_create_qp(id, device.domain.get(), &attributes) != 0) {
    throw ibrelay::Error("rdma_create_qp", errno);
  }
  while (receives_posted_ < options.depth) post_receive();
  poll();
}

void Stream::set_rnr_timer() const {
  ibv_qp_attr attributes{.min_rnr_timer = static_cast<std::uint8_t>(options_.rnr_timer)};
  // It fails only if the connection already has, which the completions will show.
  ibv_modify_qp(id_->qp, &attributes, IBV_QP_MIN_RNR_TIMER);
}

void Stream::poll() {
  ibv_req_notify_cq(queue_.get(), 0);
  std::array<ibv_wc, 32> batch;
  while (const int count = ibv_poll_cq(queue_.get(), batch.size(), batch.data())) {
    if (count < 0) throw ibrelay::Error("ibv_poll_cq", EIO);
    for (const ibv_wc& completion : std::span(batch.data(), static_cast<std::size_t>(count))) {
      complete(completion);
    }
  }
}

void Stream::complete(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    if (failure_ == IBV_WC_SUCCESS) failure_ = completion.status;
  } else if ((completion.opcode & IBV_WC_RECV) != 0) {
    if (corruption_.empty()) check(completion);
    ++received_.messages;
    received_.bytes += completion.byte_len;
  } else {
    ++sent_.messages;
    sent_.bytes += completion.wr_id;
  }
}

void Stream::check(const ibv_wc& completion) {
  const auto number = static_cast<std::uint32_t>(received_.messages);
  Message expected = message_at(plan_, !options_.is_client, number);
  const Kind kind = kind_of(completion);
  const std::uint32_t immediate = ntohl(completion.imm_data);
  if (to_receive_ == endless && kind != Kind::send && (immediate & last_message_flag) != 0) {
    mark_last(expected);
    to_receive_ = number + 1;
    winding_down_ = true;
  }

  if (number >= to_receive_) {
    corruption_ = "surplus";
  } else if (kind != expected.kind) {
    corruption_ = "opcode";
  } else if (kind != Kind::send && immediate != expected.immediate) {
    corruption_ = "immediate";
  } else if (completion.byte_len != expected.payload.size()) {
    corruption_ = "size";
  } else if (std::memcmp(buffer_for(number), expected.payload.data(), completion.byte_len) != 0) {
    corruption_ = "content";
  }
}

void Stream::send_more() {
  while (sends_posted_ < to_send_ && sends_posted_ - sent_.messages < options_.depth &&
         failure_ == IBV_WC_SUCCESS) {
    if (plan_.pace_ms != 0) {
      if (Clock::now() < next_send_) return;
      next_send_ = Clock::now() + std::chrono::milliseconds(plan_.pace_ms);
    }
    post_send();
  }
}

void Stream::post_send() {
  Message message = message_at(plan_, options_.is_client, sends_posted_++);
  if (to_send_ == endless && winding_down_) {
    mark_last(message);
    to_send_ = sends_posted_;
  }
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(message.payload.data()),
                static_cast<std::uint32_t>(message.payload.size()), device_.pattern_region->lkey};
  ibv_send_wr request{.wr_id = piece.length,
                      .sg_list = &piece,
                      .num_sge = piece.length > 0 ? 1 : 0,
                      .opcode = opcode_of(message.kind)};
  request.imm_data = htonl(message.immediate);
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(id_->qp, &request, &refused) != 0) failure_ = IBV_WC_GENERAL_ERR;
}

void Stream::repost() {
  while (receives_posted_ - received_.messages < options_.depth && failure_ == IBV_WC_SUCCESS) {
    if (options_.repost_delay_ms != 0) {
      if (Clock::now() < next_repost_) return;
      next_repost_ = Clock::now() + std::chrono::milliseconds(options_.repost_delay_ms);
    }
    post_receive();
  }
}

void Stream::post_receive() {
  ibv_sge piece{reinterpret_cast<std::uintptr_t>(buffer_for(receives_posted_++)), buffer_size_,
                region_->lkey};
  ibv_recv_wr request{.sg_list = &piece, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  if (ibv_post_recv(id_->qp, &request, &refused) != 0) failure_ = IBV_WC_GENERAL_ERR;
}

}  // namespace lab
