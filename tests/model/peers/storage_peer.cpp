#include "peers/storage_peer.hpp"

#include <utility>

#include "peers/machine.hpp"

namespace ibrelay::model {
namespace {

Manners with_receives_for(Manners manners, const Workload& workload) {
  manners.receives = workload.depth + 1;
  return manners;
}

std::vector<Extent> split(const ibv_mr& region, std::uint32_t most, Random dice) {
  std::vector<Extent> extents;
  auto address = reinterpret_cast<std::uintptr_t>(region.addr);
  for (auto left = static_cast<std::uint32_t>(region.length); left > 0;) {
    const std::uint32_t length = extents.size() + 1 == most ? left : dice.between(1, left);
    extents.push_back({address, region.rkey, length});
    address += length;
    left -= length;
  }
  return extents;
}

}  // namespace

Workload::Step Workload::step(std::uint32_t serial) const {
  if (serial == 0 && dialect->opening_length != 0) {
    return {Transfer::to_server, dialect->opening_length};
  }
  if (serial < steps.size()) return steps[serial];
  Random dice = dice_for(~seed, serial);
  const std::uint32_t length = dice.percent(40) ? max_length : dice.between(1, max_length);
  if (dialect->alternates) {
    return {serial % 2 == 0 ? Transfer::to_server : Transfer::to_client, length};
  }
  if (dice.percent(20)) return {Transfer::none, 0};
  return {dice.pick({Transfer::to_server, Transfer::to_client}), length};
}

Bytes Workload::data(std::uint32_t serial) const {
  if (serial == 0 && !opening.empty()) return opening;
  return pattern(dice_for(seed, serial), step(serial).length);
}

StorageClient::StorageClient(Machine& machine, Manners manners, Workload workload)
    : Peer(machine, with_receives_for(std::move(manners), workload)),
      workload_(std::move(workload)) {}

void StorageClient::start() {
  for (std::uint32_t id = 0; id < workload_.depth; ++id) issue(id);
}

void StorageClient::issue(std::uint32_t id) {
  const std::uint32_t serial = posted();
  if (serial == workload_.commands || has_ended()) return;
  const auto [transfer, length] = workload_.step(serial);
  Offer& offer = offers_[id];
  offer.command = {serial, id, transfer};
  if (transfer != Transfer::none) {
    const bool gives = transfer == Transfer::to_server;
    offer.memory = gives ? workload_.data(serial) : Bytes(length);
    const unsigned access = gives ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
    offer.region = MemoryRegion(domain(), offer.memory, access | IBV_ACCESS_LOCAL_WRITE);
    offer.command.extents = split(*offer.region.get(), workload_.dialect->most_extents,
                                  dice_for(workload_.seed, serial));
  }
  post({.opcode = IBV_WR_SEND}, workload_.dialect->request(offer.command));
}

Duration StorageClient::on_message(const ibv_wc& /*completion*/, std::span<std::byte> bytes) {
  const auto entry = offers_.find(workload_.dialect->id_of_reply(bytes));
  if (entry == offers_.end()) {
    complain("a reply to no outstanding command");
    return {};
  }
  const Command command = entry->second.command;
  if (!workload_.refusal.empty()) {
    if (!same_bytes(bytes, workload_.refusal)) complain("the refusal is not the one expected");
    leave();
    return {};
  }
  if (!same_bytes(bytes, workload_.dialect->reply(command, workload_.controller))) {
    complain("the reply to command " + std::to_string(command.serial) + " was changed");
  }
  if (!same_bytes(entry->second.memory, workload_.data(command.serial))) {
    complain("command " + std::to_string(command.serial) + " left the wrong data at the client");
  }
  offers_.erase(entry);
  issue(command.id);
  if (command.serial == 0 && when_open_) later({}, when_open_);
  if (workload_.leaves && received() + 1 == workload_.commands) leave();
  return {};
}

StorageServer::StorageServer(Machine& machine, Manners manners, Workload workload)
    : Peer(machine, with_receives_for(std::move(manners), workload)),
      workload_(std::move(workload)) {}

void StorageServer::release() {
  holding_ = false;
  for (const Command& command : std::exchange(held_, {})) {
    later({}, [this, command] { serve(command); });
  }
}

Duration StorageServer::on_message(const ibv_wc& /*completion*/, std::span<std::byte> bytes) {
  last_request_at_ = machine().fabric().now();
  const Command command = workload_.dialect->read_request(bytes, received());
  const Workload::Step expected = workload_.step(command.serial);
  std::uint64_t length = 0;
  for (const Extent& extent : command.extents) length += extent.length;
  if (command.transfer != expected.transfer || length != expected.length) {
    complain("command " + std::to_string(command.serial) + " was changed");
  } else if (holding_ && command.serial != 0 && command.transfer != Transfer::none) {
    held_.push_back(command);
  } else {
    later(machine().fabric().random().up_to(workload_.thought),
          [this, command] { serve(command); });
  }
  return {};
}

void StorageServer::serve(const Command& command) {
  const Bytes data = workload_.data(command.serial);
  auto next = data.begin();
  for (const Extent& extent : command.extents) {
    Bytes part(next, next + extent.length);
    next += extent.length;
    ibv_send_wr request{.opcode = IBV_WR_RDMA_WRITE, .wr = {.rdma = {extent.address, extent.key}}};
    if (command.transfer == Transfer::to_client) {
      post(request, std::move(part));
      continue;
    }
    request.opcode = IBV_WR_RDMA_READ;
    post(request, Bytes(extent.length),
         [this, command, part = std::move(part), last = next == data.end()](const Bytes& read) {
           if (!same_bytes(read, part)) {
             complain("command " + std::to_string(command.serial) + " brought the wrong data");
           }
           if (last) reply(command);
         });
  }
  if (command.transfer != Transfer::to_server) reply(command);
}

void StorageServer::reply(const Command& command) {
  post({.opcode = IBV_WR_SEND}, workload_.dialect->reply(command, workload_.controller));
}

}  // namespace ibrelay::model
