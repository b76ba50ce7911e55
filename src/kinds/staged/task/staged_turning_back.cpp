// The part of StagedConnection in which the adapter speaks to a peer itself.

#include "kinds/staged/task/staged_connection.hpp"

namespace ibrelay::worker {

[[gnu::noinline]] bool StagedConnection::is_answered_on_inspection(Transaction& transaction) {
  const std::uint32_t length =
      adapter_.inspect(message_of(transaction), prepare_to_finish(transaction), *this);
  answer(transaction, length);
  if (length == 0 && !open_.server) awaiting_server_ = &transaction;
  return length != 0;
}

/// Sends the client what the adapter wrote over its request, if anything.
void StagedConnection::answer(Transaction& transaction, std::uint32_t length) {
  if (length == 0) return;
  IBRELAY_ASSERT(length <= transaction.length && !has_answered_);
  has_answered_ = true;
  transactions_.untrack(transaction.id);
  transaction.advance(Transaction::Stage::at_server, Transaction::Stage::answered);
  transaction.answered = now_;
  transaction.tally.failed = true;
  turn_back(Side::client, transaction.slot, length, &transaction);
}

[[gnu::noinline]] bool StagedConnection::follows_up(std::uint32_t id, std::uint16_t slot) {
  const Transaction* const transaction = transactions_.find(id);
  if (transaction == nullptr || transaction->stage() != Transaction::Stage::at_server) return false;
  const Slots& slots = sides_.server.slots;
  const std::uint32_t length =
      adapter_.follow_up({slots.at(slot), slots.size}, prepare_to_finish(*transaction));
  if (length != 0) turn_back(Side::server, slot, length, nullptr);
  return length != 0;
}

void StagedConnection::turn_back(Side side, std::uint32_t slot, std::uint32_t length,
                                 Transaction* transaction) {
  IBRELAY_ASSERT(shape_.turns_back && length <= sides_[side].slots.size);
  sides_[side].send_ops.push(
      {SendOp::Kind::turn_back, static_cast<std::uint16_t>(slot), length, transaction});
}

}  // namespace ibrelay::worker
