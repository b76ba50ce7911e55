#include "peers/stream_peer.hpp"

#include <utility>

#include "peers/machine.hpp"

namespace ibrelay::model {
namespace {

struct Message {
  ibv_wr_opcode opcode = IBV_WR_SEND;
  std::uint32_t immediate = 0;
  Bytes bytes;
};

Message message_of(const Stream& stream, std::uint32_t index) {
  Random dice = dice_for(stream.seed, index);
  if (index < stream.sizes.size()) return {.bytes = pattern(dice, stream.sizes[index])};
  const auto immediate = static_cast<std::uint32_t>(dice.next());
  if (dice.percent(5)) return {IBV_WR_RDMA_WRITE_WITH_IMM, immediate};
  const std::uint32_t size =
      dice.percent(20) ? dice.pick({0U, stream.max_size}) : dice.between(0, stream.max_size);
  const ibv_wr_opcode opcode = dice.percent(30) ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  return {opcode, immediate, pattern(dice, size)};
}

ibv_wr_opcode sent_as(const ibv_wc& completion) {
  if (completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM) return IBV_WR_RDMA_WRITE_WITH_IMM;
  return (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
}

}  // namespace

void StreamPeer::start() {
  consider_leaving(received());
  if (std::exchange(started_, true)) return;
  later(script_.first_pause, [this] {
    for (std::uint32_t count = 0; count < script_.depth; ++count) send_next();
  });
}

void StreamPeer::send_next() {
  if (posted() == script_.sends.count) return;
  Message message = message_of(script_.sends, posted());
  post({.opcode = message.opcode, .imm_data = message.immediate}, std::move(message.bytes),
       [this, since = machine().fabric().now()](const Bytes&) {
         slowest_send_ = std::max(slowest_send_, machine().fabric().now() - since);
         script_.pause == 0s ? send_next() : later(script_.pause, [this] { send_next(); });
         consider_leaving(received());
       });
}

Duration StreamPeer::on_message(const ibv_wc& completion, std::span<std::byte> bytes) {
  const std::uint32_t index = received();
  const Message expected = message_of(expected_, index);
  const bool right =
      index < expected_.count && sent_as(completion) == expected.opcode &&
      (expected.opcode == IBV_WR_SEND || completion.imm_data == expected.immediate) &&
      same_bytes(bytes, expected.bytes);
  if (!right) complain("message " + std::to_string(index) + " is not the one that was sent");
  consider_leaving(index + 1);

  last_arrival_ = machine().fabric().now();
  if (index == script_.stall_after) stalled_until_ = last_arrival_ + script_.stall;
  return std::max(script_.repost_delay, stalled_until_ - last_arrival_);
}

void StreamPeer::consider_leaving(std::uint32_t arrivals) {
  if (script_.reason == Script::Disconnect::stay || !is_established()) return;
  if (completed() < script_.sends.count) return;
  if (script_.reason == Script::Disconnect::after_exchange && arrivals < expected_.count) return;
  leave(Departure::disconnect, script_.linger);
}

}  // namespace ibrelay::model
