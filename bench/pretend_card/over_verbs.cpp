#include "pretend_card/over_verbs.hpp"

#include <array>
#include <bit>

namespace ibrelay::pretend_card {
namespace {

using Block = std::array<std::uint8_t, MLX5_SEND_WQE_BB>;

/// Memory that no driver may rely on. As a completion entry, it has never been written.
std::vector<Block> stale_blocks(std::size_t count) {
  Block block{};
  block.fill(0xa5);
  block.back() = MLX5_CQE_INVALID << 4;
  return {count, block};
}

/// What the device hands back with a completion.
struct Tag {
  std::uint32_t serial;
  std::uint16_t position;
  std::uint8_t opcode;
  std::uint8_t is_send;
};

}  // namespace

struct CardOverVerbs::Cq {
  Cq(std::uint32_t count, std::uint32_t size, std::uint32_t number)
      : entries(stale_blocks(std::size_t{count} * size / sizeof(Block))),
        view{entries.data(), record.data(), count, size, registers.data(), number},
        ring(view) {}

  std::vector<Block> entries;
  std::array<__be32, 2> record{};
  std::array<std::uint64_t, 8> registers{};
  mlx5dv_cq view;
  CompletionRing ring;
};

struct CardOverVerbs::Qp {
  /// The rings are as small as libmlx5 would make them.
  Qp(ibv_qp* its_handle, std::uint32_t its_serial, const ibv_qp_cap& capacity, Bells& bells,
     Cq& send_cq, Cq& receive_cq)
      : handle(its_handle),
        serial(its_serial),
        send_blocks(stale_blocks(
            std::bit_ceil(capacity.max_send_wr * ((36 + capacity.max_inline_data + 63) / 64)))),
        receive_blocks(stale_blocks(std::bit_ceil((capacity.max_recv_wr + 3) / 4))),
        view{.dbrec = bells.record.data(),
             .sq = {send_blocks.data(), static_cast<std::uint32_t>(send_blocks.size()),
                    sizeof(Block)},
             .rq = {receive_blocks.data(), static_cast<std::uint32_t>(4 * receive_blocks.size()),
                    sizeof(mlx5_wqe_data_seg)},
             .bf = {&bells.doorbell, 0}},
        sends(view, {handle->qp_num}, send_cq.ring),
        receives(view, {handle->qp_num}, receive_cq.ring) {}

  ibv_qp* handle;
  std::uint32_t serial;
  std::vector<Block> send_blocks;
  std::vector<Block> receive_blocks;
  mlx5dv_qp view;
  SendRing sends;
  ReceiveRing receives;
  /// How many of the ring's receives the device has.
  std::uint32_t receives_taken = 0;
};

CardOverVerbs::CardOverVerbs(std::uint32_t completion_size, std::function<void(ibv_cq*)> notify)
    : completion_size_(completion_size), notify_(std::move(notify)) {}

CardOverVerbs::~CardOverVerbs() = default;

void CardOverVerbs::adopt(ibv_qp* qp, const ibv_qp_cap& capacity, const mlx5dv_qp_init_attr& own) {
  require((own.comp_mask & MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS) != 0 &&
              (own.create_flags & MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE) != 0,
          "a QP would have small messages put into its completion entries");
  require(has(qp->send_cq) && has(qp->recv_cq), "libmlx5 would poll a QP that it does not post to");
  const auto unused = std::ranges::find(bells_, nullptr, &Bells::owner);
  Bells& bells = unused != bells_.end() ? *unused : bells_.emplace_back();
  auto made = std::make_unique<Qp>(qp, ++last_serial_, capacity, bells, *cqs_[qp->send_cq],
                                   *cqs_[qp->recv_cq]);
  bells.owner = made.get();
  qps_[last_serial_] = std::move(made);
}

void CardOverVerbs::describe(const mlx5dv_obj& object, std::uint64_t type) {
  if (type == MLX5DV_OBJ_CQ) {
    std::unique_ptr<Cq>& cq = cqs_[object.cq.in];
    const std::uint32_t count = std::bit_ceil(static_cast<std::uint32_t>(object.cq.in->cqe) + 1);
    if (!cq) cq = std::make_unique<Cq>(count, completion_size_, ++last_serial_);
    *object.cq.out = cq->view;
    return;
  }
  const auto qp =
      std::ranges::find(qps_, object.qp.in, [](const auto& each) { return each.second->handle; });
  require(qp != qps_.end(), "a QP's rings are used, but it was not made for that");
  *object.qp.out = qp->second->view;
}

void CardOverVerbs::forget(ibv_qp* qp) {
  if (!has(qp->send_cq)) return;
  write_completions(qp->send_cq);
  write_completions(qp->recv_cq);
  for (Bells& bells : bells_) {
    if (bells.owner != nullptr && bells.owner->handle == qp)
      qps_.erase(std::uint32_t{std::exchange(bells, {}).owner->serial});
  }
}

void CardOverVerbs::forget(ibv_cq* cq) { cqs_.erase(cq); }

void CardOverVerbs::reset(ibv_qp* qp) {
  if (!has(qp->send_cq)) return;
  write_completions(qp->send_cq);
  write_completions(qp->recv_cq);
  for (Bells& bells : bells_) {
    Qp* const owner = bells.owner;
    if (owner == nullptr || owner->handle != qp) continue;
    bells = {};
    bells.owner = owner;
    owner->sends = SendRing(owner->view, {qp->qp_num}, cqs_.at(qp->send_cq)->ring);
    owner->receives = ReceiveRing(owner->view, {qp->qp_num}, cqs_.at(qp->recv_cq)->ring);
    owner->receives_taken = 0;
  }
}

void CardOverVerbs::read_rings() {
  std::vector<Qp*> rung;
  for (Bells& bells : bells_) {
    if (bells.doorbell != 0) rung.push_back(bells.owner);
    if (const __be32 record = bells.record[MLX5_RCV_DBR]; record != bells.receives_seen) {
      bells.receives_seen = record;
      post_receives(*bells.owner);
    }
  }
  for (Qp* qp : rung) qp->sends.read_rung([&](const SendEntry& entry) { post_send(*qp, entry); });
  for (const auto& [handle, cq] : cqs_) {
    if (cq->ring.take_event()) notify_(handle);
  }
}

void CardOverVerbs::post_receives(Qp& qp) {
  while (qp.receives_taken != qp.receives.posted()) {
    ibv_sge buffer = qp.receives.buffer(qp.receives_taken++);
    ibv_recv_wr request{std::bit_cast<std::uint64_t>(Tag{qp.serial}), nullptr, &buffer, 1};
    ibv_recv_wr* refused = nullptr;
    require(ibv_post_recv(qp.handle, &request, &refused) == 0, "a receive that no QP would take");
  }
}

void CardOverVerbs::post_send(Qp& qp, SendEntry entry) {
  // A card knows of a receive at once, and this send may provoke the message for it.
  post_receives(qp);
  ibv_send_wr request = entry.as_request();
  request.wr_id = std::bit_cast<std::uint64_t>(Tag{qp.serial, entry.position, entry.opcode, 1});
  ibv_send_wr* refused = nullptr;
  require(ibv_post_send(qp.handle, &request, &refused) == 0, "a send that no QP would take");
}

void CardOverVerbs::write_completions(ibv_cq* cq) {
  for (ibv_wc completion{}; ibv_poll_cq(cq, 1, &completion) == 1;) {
    const auto tag = std::bit_cast<Tag>(completion.wr_id);
    const auto found = qps_.find(tag.serial);
    if (found == qps_.end()) continue;
    Qp& qp = *found->second;
    if (tag.is_send != 0) {
      qp.sends.complete(tag.position, tag.opcode, completion.status, completion.byte_len);
    } else {
      --qp.receives_taken;
      qp.receives.complete(completion);
    }
  }
  if (cqs_.at(cq)->ring.take_event()) notify_(cq);
}

void CardOverVerbs::write_completions() {
  for (const auto& [handle, cq] : cqs_) write_completions(handle);
}

}  // namespace ibrelay::pretend_card
