#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/os/pages.hpp"
#include "kinds/staged/task/staged_connection.hpp"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) void()
#define ASAN_UNPOISON_MEMORY_REGION(start, size) void()
#endif

namespace ibrelay::worker::testing {

/// The shipped StagedConnection between two QPs whose every completion the caller chooses. It
/// aborts if the connection overfills a queue, or posts a buffer outside its memory.
class StagedRig : StagedConnection::Observer {
 public:
  static constexpr std::uint32_t staging_rkey = 0x5a5b5c5d;

  /// A work request that the connection put on a send queue.
  struct Posted {
    ibv_send_wr request;
    std::span<std::byte> buffer;
    /// For a SEND: the bytes in the buffer when it was posted.
    std::vector<std::byte> message;
  };

  StagedRig(const protocols::Shape& shape, protocols::Adapter& adapter)
      : sends_local_replies_(shape.sends_local_replies),
        staging_(shape.staging_size),
        legs_{{*this, shape, Side::client, shape.request_slots, shape.request_size},
              {*this, shape, Side::server, shape.reply_slots, shape.reply_size}},
        connection_(StagedConnection::make(1, {},
                                           {{{&legs_.client.qp}, {&legs_.server.qp}},
                                            {legs_.client.slots, legs_.server.slots},
                                            staging_.bytes().first(shape.staging_size),
                                            staging_rkey,
                                            /*can_invalidate=*/true,
                                            this},
                                           shape, adapter)) {
    context_.clock = &clock;
    connection_->attach(context_, WorkId());
    order(Step::start);
    order(Step::open);
    // The client shows that it is alive, which holds until `clock` moves on by a second.
    order(Step::probe);
    for (const Side side : both_sides) acknowledge(side);
    for (const Side side : both_sides) {
      legs_[side].posted.clear();
      legs_[side].completed = 0;
    }
  }

  void order(Step step) {
    connection_->on_step(step);
    flush();
  }

  /// Delivers a peer's message. Returns false if no receive is posted, as an RNR NAK would say.
  bool arrive(Side from, std::span<const std::byte> message, unsigned wc_flags = 0) {
    FakeLeg& leg = legs_[from];
    if (leg.receives.empty()) return false;
    const std::uint64_t work_id = leg.receives.front();
    leg.receives.pop_front();
    if (message.size() > leg.slots.size) {
      complete({.wr_id = work_id, .status = IBV_WC_LOC_LEN_ERR});
      return true;
    }
    // The rest of the slot is poisoned, so that AddressSanitizer sees a read past the message.
    std::byte* const slot = leg.slots.at(WorkId(work_id).sequence());
    ASAN_UNPOISON_MEMORY_REGION(slot, leg.slots.stride);
    std::ranges::copy(message, slot);
    // An adapter may write a whole new request over a reply.
    [[maybe_unused]] const std::size_t usable =
        from == Side::server && sends_local_replies_ ? leg.slots.size : message.size();
    ASAN_POISON_MEMORY_REGION(slot + usable, leg.slots.stride - usable);
    complete({.wr_id = work_id,
              .byte_len = static_cast<std::uint32_t>(message.size()),
              .wc_flags = wc_flags});
    return true;
  }

  /// Completes every request that is on that leg's send queue.
  void acknowledge(Side side) {
    FakeLeg& leg = legs_[side];
    for (const std::size_t end = leg.posted.size(); leg.completed != end;) {
      const ibv_send_wr request = leg.posted[leg.completed++].request;
      if ((request.send_flags & IBV_SEND_SIGNALED) != 0) complete({.wr_id = request.wr_id});
    }
  }

  /// Fails the oldest request on that leg's send queue.
  void fail_send(Side side, ibv_wc_status status) {
    FakeLeg& leg = legs_[side];
    complete({.wr_id = leg.posted.at(leg.completed++).request.wr_id, .status = status});
  }

  [[nodiscard]] const std::deque<Posted>& posted(Side to) const { return legs_[to].posted; }
  [[nodiscard]] std::size_t receives(Side from) const { return legs_[from].receives.size(); }
  [[nodiscard]] std::span<std::byte> staging() const { return staging_.bytes(); }
  [[nodiscard]] std::uint64_t staging_in_use() const {
    return connection_->staging().bytes_in_use.get();
  }

  [[nodiscard]] const StagedConnection& connection() const { return *connection_; }

  struct ManualClock final : os::Clock {
    [[nodiscard]] os::TimePoint now() const override { return time; }
    os::TimePoint time{std::chrono::seconds(1)};
  } clock;
  std::vector<Fault> faults;
  bool has_finished_requests = false;

 private:
  struct FakeLeg {
    FakeLeg(StagedRig& its_rig, const protocols::Shape& shape, Side side, std::uint32_t count,
            std::uint32_t size)
        : rig(its_rig),
          send_depth(StagedConnection::send_depth(shape, side)),
          memory(std::size_t{count} * (size + os::cache_line)),
          slots{memory.data(), count, size, static_cast<std::uint32_t>(size + os::cache_line)} {
      device.ops.post_send = post_send;
      device.ops.post_recv = post_receive;
    }
    FakeLeg(const FakeLeg&) = delete;

    StagedRig& rig;
    std::uint32_t send_depth;
    std::vector<std::byte> memory;
    Slots slots;
    ibv_context device{};
    ibv_qp qp{.context = &device, .qp_context = this};
    std::deque<std::uint64_t> receives;
    std::deque<Posted> posted;
    std::size_t completed = 0;
  };

  /// The bytes that `entry` names, which must lie within `memory`.
  static std::span<std::byte> locate(const ibv_sge& entry, std::span<std::byte> memory) {
    const std::uint64_t offset = entry.addr - reinterpret_cast<std::uintptr_t>(memory.data());
    IBRELAY_ASSERT(offset <= memory.size() && entry.length <= memory.size() - offset);
    return memory.subspan(offset, entry.length);
  }

  static int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
    FakeLeg& leg = *static_cast<FakeLeg*>(qp->qp_context);
    PerSide<FakeLeg>& legs = leg.rig.legs_;
    for (; request != nullptr; request = request->next) {
      IBRELAY_ASSERT(leg.posted.size() - leg.completed < leg.send_depth && request->num_sge == 1);
      Posted& posted = leg.posted.emplace_back(Posted{*request});
      if (request->opcode == IBV_WR_SEND || request->opcode == IBV_WR_SEND_WITH_INV) {
        // A message comes from the other leg's slots, unless it is a local reply.
        const std::uint64_t offset =
            request->sg_list->addr - reinterpret_cast<std::uintptr_t>(legs.client.memory.data());
        FakeLeg& source = offset < legs.client.memory.size() ? legs.client : legs.server;
        posted.buffer = locate(*request->sg_list, source.memory);
        posted.message.assign(posted.buffer.begin(), posted.buffer.end());
      } else if (request->sg_list->length != 0) {
        IBRELAY_ASSERT(&leg == &legs.client);
        posted.buffer = locate(*request->sg_list, leg.rig.staging());
      }
    }
    return 0;
  }

  static int post_receive(ibv_qp* qp, ibv_recv_wr* request, ibv_recv_wr** /*refused*/) {
    FakeLeg& leg = *static_cast<FakeLeg*>(qp->qp_context);
    for (; request != nullptr; request = request->next) {
      locate(*request->sg_list, leg.memory);
      IBRELAY_ASSERT(std::ranges::count(leg.receives, request->wr_id) == 0);
      leg.receives.push_back(request->wr_id);
    }
    return 0;
  }

  void on_drained() override { has_finished_requests = true; }

  void complete(const ibv_wc& completion) {
    connection_->complete({&completion, 1});
    flush();
  }

  void flush() {
    connection_->flush();
    context_.knows_time = false;
    while (const std::optional<Response> response = context_.responses.receive()) {
      const Event& event = std::get<Report>(*response).event;
      if (const auto* fault = std::get_if<Fault>(&event)) faults.push_back(*fault);
      if (const auto* callback = std::get_if<Callback>(&event)) (*callback)();
    }
  }

  bool sends_local_replies_;
  WorkerContext context_;
  os::Pages staging_;
  PerSide<FakeLeg> legs_;
  std::unique_ptr<StagedConnection> connection_;
};

}  // namespace ibrelay::worker::testing
