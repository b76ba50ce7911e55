#include "kinds/tunnel/library/companion.hpp"

#include <bit>

#include "kinds/tunnel/library/send_queue.hpp"

namespace ibrelay::host {
namespace {

/// A power of two that suits the traffic of the CQ's QPs.
std::uint32_t send_depth_for(const Cq& cq) {
  return std::bit_floor(std::min(std::clamp(4 * cq.capacity(), 128U, 1024U),
                                 static_cast<std::uint32_t>(cq.device.limits.max_qp_wr)));
}

}  // namespace

Companion::Companion(Cq& its_cq, const wire::Path& path, std::uint32_t its_id)
    : cq(its_cq),
      id(its_id),
      post_send_(cq.device.provider.post_send),
      depth_(send_depth_for(cq)),
      receive_depth_(
          std::min(cq.capacity(), static_cast<std::uint32_t>(cq.device.limits.max_qp_wr))),
      path_(path),
      own_cq_(cq.device.context, static_cast<int>(depth_)),
      qp_(make_qp()),
      qp_number_(qp_->qp_num) {
  wire::apply(qp_.get(), {wire::to_init(path, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)});
  for (Message& message : batch_) {
    message.request = {.sg_list = message.entries.data(), .opcode = IBV_WR_SEND};
  }
  receives_.fill({.wr_id = Cq::new_tag()});
  for (std::size_t index = 1; index < receives_.size(); ++index) {
    receives_.at(index - 1).next = &receives_.at(index);
  }
  cq.set_companion(qp_number_, this);
  cq.device.companions.insert(this);
}

Companion::~Companion() {
  cq.device.companions.erase(this);
  cq.set_companion(qp_number_, nullptr);
}

/// A device may refuse a send queue that is within max_qp_wr, and does not say what it would
/// accept. So this tries ever smaller ones.
QueuePair Companion::make_qp() {
  for (;; depth_ /= 2) {
    try {
      return {cq.device.regions.domain(),
              {.qp_context = internal_qp_context(),
               .send_cq = own_cq_.get(),
               .recv_cq = cq.handle(),
               .cap = {depth_, receive_depth_, 1 + wire::most_gathered, 1},
               .qp_type = IBV_QPT_RC}};
    } catch (const Error&) {
      if (depth_ <= 2 * signal_interval) throw;
    }
  }
}

std::uint8_t Companion::reads_served() const {
  return static_cast<std::uint8_t>(std::clamp(cq.device.limits.max_qp_rd_atom, 1, 16));
}

void Companion::connect(const wire::LaneOpened& near_qp, const wire::Retries& retries) {
  if (const std::scoped_lock lock(cq.lock); state_ != State::unconnected) return;
  wire::apply(qp_.get(),
              {wire::to_receive(path_, near_qp.qp_number, near_qp.psn, reads_served(), 1),
               wire::to_send(near_qp.psn, 0, retries)});
  const std::scoped_lock lock(cq.lock);
  window_ = near_qp.window;
  state_ = std::max(state_, State::connected);
}

void Companion::close() {
  const std::scoped_lock lock(cq.lock);
  if (awaited_ != 0) cq.absorb();
  stop();
}

/// The QP is reset, since its flushed receives would take room in the program's CQ.
void Companion::stop() {
  if (is_closed()) return;
  state_ = State::closed;
  next_ = batch_.begin();
  for (SendQueue* queue : queues_) {
    if (queue != nullptr) queue->stop_pushing();
  }
  const InternalCall internal;
  ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  ibv_modify_qp(qp_.get(), &reset, IBV_QP_STATE);
}

/// A queue with no request outstanding fails only when it next sends, as a direct QP would.
[[gnu::cold]] void Companion::fail() {
  if (is_closed()) return;
  cq.absorb();
  stop();
  for (SendQueue* queue : queues_) {
    if (queue != nullptr) queue->on_companion_failed();
  }
}

std::uint16_t Companion::add(SendQueue& queue) {
  if (free_indexes_.empty()) {
    free_indexes_.push_back(static_cast<std::uint16_t>(queues_.size()));
    queues_.emplace_back();
  }
  const std::uint16_t index = free_indexes_.back();
  free_indexes_.pop_back();
  queues_[index] = &queue;
  return index;
}

void Companion::remove(std::uint16_t index, std::uint32_t unacknowledged) {
  std::erase(deferred_, std::exchange(queues_[index], nullptr));
  free_indexes_.push_back(index);
  awaited_ -= unacknowledged;
}

std::uint32_t Companion::reap() {
  std::array<ibv_wc, 64> completions;  // NOLINT(*-member-init): the poll fills what it counts
  if (state_ != State::connected) return 0;
  const int count =
      cq.device.provider.poll_cq(own_cq_.get(), completions.size(), completions.data());
  for (const ibv_wc& completion :
       std::span(completions).first(static_cast<std::size_t>(std::max(count, 0)))) {
    if (completion.status != IBV_WC_SUCCESS) return fail(), 0;
    reaped_ = static_cast<std::uint32_t>(completion.wr_id);
  }
  return room();
}

void Companion::defer(SendQueue& queue) {
  if (deferred_.empty()) cq.device.runtime.wake_for_companions();
  deferred_.push_back(&queue);
}

[[gnu::noinline]] void Companion::push_backlogs() {
  while (!deferred_.empty() && (room() != 0 || reap() != 0)) {
    SendQueue* const queue = deferred_.front();
    deferred_.pop_front();
    queue->push_backlog();
  }
  post();
  if (!deferred_.empty() && !is_closed()) cq.device.runtime.has_busy_companions = true;
}

/// Receives are posted several at a time while the CQ has room for them, should they be flushed.
[[gnu::noinline]] void Companion::post_receives() {
  while (state_ == State::connected && posted_receives_ < std::min(awaited_, receive_depth_)) {
    const bool has_room = posted_receives_ + receives_.size() <= receive_depth_ / 2;
    const auto count = static_cast<std::uint32_t>(has_room ? receives_.size() : 1);
    ibv_recv_wr* bad_wr = nullptr;
    if (cq.device.provider.post_recv(qp_.get(), receives_.end() - count, &bad_wr) != 0)
      return fail();
    posted_receives_ += count;
  }
}

void Companion::on_receive(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    return fail();
  }
  --posted_receives_;
  const std::uint16_t index = wire::index_of(completion.imm_data);
  if (index < queues_.size() && queues_[index] != nullptr) [[likely]] {
    awaited_ -= queues_[index]->acknowledge(wire::requests_in(completion.imm_data));
  }
  if (awaited_ > posted_receives_) [[unlikely]] {
    post_receives();
  }
  if (!deferred_.empty()) [[unlikely]] {
    push_backlogs();
  }
}

void Companion::begin_drain() {
  drain_end_ = posted_;
  is_draining_ = true;
  has_marked_drain_ = false;
}

void Companion::begin_drain_of_payloads() {
  if (std::exchange(has_gathered_, false) && !has_reaped(last_gather_)) begin_drain();
}

bool Companion::is_drained() {
  if (!is_draining_ || state_ != State::connected) return true;
  const bool has_room = reap() != 0;
  if (is_closed() || has_reaped(drain_end_)) {
    is_draining_ = false;
  } else if (has_room && !has_marked_drain_) {
    // The relay ignores an empty message, whose completion shows that all before it have arrived.
    add_message(0, 0, 0);
    next_[-1].request.num_sge = 0;
    next_[-1].request.send_flags = IBV_SEND_SIGNALED;
    post();
    has_marked_drain_ = true;
  }
  return !is_draining_;
}

}  // namespace ibrelay::host
