#pragma once

#include <map>

#include "peers/dialect.hpp"
#include "peers/peer.hpp"

// A client that offers its memory, and a server that reads and writes it. Both check every byte.
namespace ibrelay::model {

struct Workload {
  struct Step {
    Transfer transfer;
    std::uint32_t length;
  };

  [[nodiscard]] Step step(std::uint32_t serial) const;
  [[nodiscard]] Bytes data(std::uint32_t serial) const;

  const Dialect* dialect = &nvme_dialect;
  std::uint64_t seed = 0;
  std::uint32_t commands = 0;
  std::uint32_t depth = 1;
  std::uint32_t max_length = 1024;
  /// If given, the first commands are exactly these.
  std::vector<Step> steps;
  /// The longest that the server thinks about a command. Replies overtake one another.
  Duration thought = 5us;
  /// What an NVMe target calls the controller.
  std::uint16_t controller = 0;
  /// If given, the data of the first command.
  Bytes opening;
  /// If given, the reply that the first command must get, after which the client leaves.
  Bytes refusal;
  /// The client disconnects after its last reply.
  bool leaves = false;
};

class StorageClient final : public Peer {
 public:
  StorageClient(Machine& machine, Manners manners, Workload workload);

  /// Runs `action` when the first reply has come.
  void when_open(Action action) { when_open_ = std::move(action); }
  [[nodiscard]] bool is_done() const { return received() == workload_.commands; }

 private:
  /// The memory is registered only while its command is outstanding, so a late write fails.
  struct Offer {
    Command command;
    Bytes memory;
    MemoryRegion region;
  };

  void start() override;
  Duration on_message(const ibv_wc& completion, std::span<std::byte> bytes) override;
  void issue(std::uint32_t id);

  Workload workload_;
  std::map<std::uint32_t, Offer> offers_;
  Action when_open_;
};

class StorageServer final : public Peer {
 public:
  StorageServer(Machine& machine, Manners manners, Workload workload);

  /// While it holds, it serves only the first command and those without data.
  void hold() { holding_ = true; }
  void release();
  [[nodiscard]] Time last_request_at() const { return last_request_at_; }

 private:
  Duration on_message(const ibv_wc& completion, std::span<std::byte> bytes) override;
  void serve(const Command& command);
  void reply(const Command& command);

  Workload workload_;
  Time last_request_at_{};
  bool holding_ = false;
  std::vector<Command> held_;
};

}  // namespace ibrelay::model
