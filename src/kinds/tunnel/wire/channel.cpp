#include "kinds/tunnel/wire/channel.hpp"

namespace ibrelay::wire {

Channel::Channel(ibv_context* context, const QpTransition& init, void* qp_context)
    : pages_(buffer_bytes),
      domain_(context),
      region_(domain_, pages_.bytes(), IBV_ACCESS_LOCAL_WRITE),
      events_(context),
      cq_(context, 2 * window, events_.get()),
      qp_(domain_, {.qp_context = qp_context,
                    .send_cq = cq_.get(),
                    .recv_cq = cq_.get(),
                    .cap = {window, window, 1, 1},
                    .qp_type = IBV_QPT_RC,
                    .sq_sig_all = 1}) {
  qp_.modify(init.attributes, init.mask);
  for (std::uint64_t index = 0; index < window; ++index) post_receive(index);
  if (const int code = ibv_req_notify_cq(cq_.get(), 0)) throw Error("ibv_req_notify_cq", code);
}

void Channel::send(const Message& message) {
  if (waiting_.size() == max_queued) fail("the peer has stopped reading its link");
  if (!failure_.empty()) return;
  waiting_.push_back(message);
  post_waiting();
}

std::vector<Message> Channel::receive() {
  events_.clear();
  // The CQ is armed before it is polled, and the array is as large as the CQ. So one poll empties
  // it, and any later completion raises an event.
  std::array<ibv_wc, std::size_t{2} * window> completions{};
  const int count = ibv_req_notify_cq(cq_.get(), 0) == 0
                        ? ibv_poll_cq(cq_.get(), completions.size(), completions.data())
                        : -1;
  if (count < 0) fail("the device would not report completions");

  std::vector<Message> messages;
  for (int index = 0; index < count && failure_.empty(); ++index) {
    const ibv_wc& completion = completions.at(static_cast<std::size_t>(index));
    if (completion.status != IBV_WC_SUCCESS) {
      fail(ibv_wc_status_str(completion.status));
    } else if (completion.wr_id >= window) {
      ++confirmed_;
    } else if (const auto message = completion.opcode == IBV_WC_RECV
                                        ? decode(slot(completion.wr_id).first(completion.byte_len))
                                        : std::nullopt) {
      messages.push_back(*message);
      post_receive(completion.wr_id);
    } else {
      fail("the peer sent a malformed message");
    }
  }
  post_waiting();
  return messages;
}

std::span<std::byte, largest_message> Channel::slot(std::uint64_t index) const {
  return pages_.bytes().subspan(index * largest_message).first<largest_message>();
}

ibv_sge Channel::buffer(std::uint64_t index, std::size_t length) const {
  return {reinterpret_cast<std::uintptr_t>(slot(index).data()), static_cast<std::uint32_t>(length),
          region_->lkey};
}

void Channel::post_receive(std::uint64_t index) {
  ibv_sge entry = buffer(index, largest_message);
  ibv_recv_wr request{.wr_id = index, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* bad_wr = nullptr;
  if (ibv_post_recv(qp_.get(), &request, &bad_wr) != 0) fail("the device refused a receive");
}

void Channel::post_waiting() {
  while (failure_.empty() && !waiting_.empty() && sent_ - confirmed_ < window) {
    const std::uint64_t index = window + sent_++ % window;
    ibv_sge entry = buffer(index, encode(waiting_.front(), slot(index)));
    waiting_.pop_front();
    ibv_send_wr request{.wr_id = index, .sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_send_wr* bad_wr = nullptr;
    if (ibv_post_send(qp_.get(), &request, &bad_wr) != 0) fail("the device refused a send");
  }
}

void Channel::fail(std::string why) {
  if (!failure_.empty()) return;
  failure_ = std::move(why);
  // Flushing the posted receives makes fd() readable, so the owner is woken even when the failure
  // happened inside send().
  qp_.fail();
}

}  // namespace ibrelay::wire
