// How a TunnelLane takes and returns staging memory: its companion's, or that of a lease.

#include "kinds/tunnel/task/tunnel_lane.hpp"

#include "base/os/pages.hpp"

namespace ibrelay::worker {

std::optional<TunnelLane::Block> TunnelLane::take(TunnelStaging::Use use, std::uint32_t length) {
  if (length <= companion_->staging().pools[use].size()) {
    if (const auto block = companion_->take(*this, use, length)) return Block{*block};
  }
  if (!leased_) {
    companion_->wait_for(static_cast<CompanionTask::Resource>(use), *this);
    return std::nullopt;
  }
  lease_uses_.add(1);
  const std::optional<StagingPool::Block> block = leased_->pools[use].take(length);
  return block ? std::optional(Block{*block, true}) : std::nullopt;
}

void TunnelLane::give_back(TunnelStaging::Use use, Block block) {
  block.is_leased ? leased_->pools[use].give_back(block) : companion_->give_back(use, block);
}

[[gnu::noinline]] std::uint32_t TunnelLane::free_staging(std::uint32_t end) {
  std::uint32_t requests = 0;
  for (std::uint32_t position = chunks_.begin_position(); position != end; ++position) {
    const Chunk& chunk = chunks_.at(position);
    requests += chunk.has(Chunk::is_last);
    if (!chunk.has(Chunk::pulls | Chunk::pushes)) continue;
    give_back(TunnelStaging::payloads, chunk.block);
    counters_.bytes_in_use.set(staged_bytes_ -= chunk.length);
  }
  return requests;
}

void TunnelLane::drop_backlog() {
  for (; !backlog_.empty(); ++dropped_) release(*companion_, backlog_.pop());
  ready_ = backlog_.end_position();
}

void TunnelLane::on_lease(const LeaseCommand& command) {
  lease_.apply(command);
  is_unusual_ |= lease_.state() == BufferLease::State::recalled;
  if (command.kind != LeaseCommand::Kind::grant) return;
  const RegisteredMemory& memory = lease_.memory();
  leased_.emplace(memory.bytes, memory.lkeys[from_], memory.lkeys[opposite(from_)]);
  length_to_lease_ = 0;
}

/// Asks for a lease that holds a message of `length_to_lease_`, once any other has been returned.
void TunnelLane::request_lease() {
  lease_.begin_return();
  is_unusual_ |= lease_.state() == BufferLease::State::recalled;
  if (lease_.state() != BufferLease::State::none) return;
  counters_.waits.add(1);
  // Room for several messages keeps both fabrics busy. Very long ones make do with less.
  constexpr std::uint64_t enough = 32 << 20;
  const std::uint64_t least = os::round_up(std::uint64_t{length_to_lease_}, os::page_size);
  const std::uint64_t most = std::max(least, std::min(chunks_in_staging * least, enough));
  lease_.request(least + TunnelStaging::descriptor_bytes, most + TunnelStaging::descriptor_bytes);
}

void TunnelLane::request_relief() {
  if (lease_.state() != BufferLease::State::none || near_side_ != NearSide::open) return;
  counters_.waits.add(1);
  lease_.request(0, companion_->staging().pools[TunnelStaging::payloads].size() +
                        TunnelStaging::descriptor_bytes);
}

/// Descriptors that are in the lease are dropped with all the others, and will be fetched again.
void TunnelLane::return_lease() {
  if (!leased_->pools[TunnelStaging::descriptors].is_unused()) drop_backlog();
  leased_.reset();
  lease_.give_back();
  if (length_to_lease_ != 0) request_lease();
}

}  // namespace ibrelay::worker
