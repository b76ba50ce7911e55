#include "rdma/mlx5/self_test.hpp"

#include <fmt/core.h>

#include <thread>

#include "rdma/reliable_qp.hpp"

namespace ibrelay::mlx5 {
namespace {

constexpr std::uint32_t rounds = 24;
constexpr std::chrono::seconds round_timeout{2};
constexpr std::uint32_t buffer_size = 128;
/// With its length prefix, an inline payload of this size makes a WQE span three blocks.
constexpr std::uint32_t longest_payload = 120;

/// The requests of a round. Each value is both the request's wr_id and the index of its buffer.
enum Work : std::uint8_t {
  plain_send,
  inline_send,
  write,
  read,
  plain_receive,
  inline_receive,
  /// These two are only buffers.
  write_target,
  read_source,
  buffer_count
};

struct Transfer {
  Work from;
  Work to;
};
constexpr std::array<Transfer, 4> transfers{{{plain_send, plain_receive},
                                             {inline_send, inline_receive},
                                             {write, write_target},
                                             {read_source, read}}};

std::uint32_t length_in(std::uint32_t round) {
  return longest_payload - round * 5 % longest_payload;
}

detail::QpPath loopback_path(const Context& context) {
  for (std::uint8_t number = 1; number <= context.query_device().phys_port_cnt; ++number) {
    const ibv_port_attr port = context.query_port(number);
    if (port.state != IBV_PORT_ACTIVE) continue;
    const bool needs_gid =
        port.link_layer == IBV_LINK_LAYER_ETHERNET || (port.flags & IBV_QPF_GRH_REQUIRED) != 0;
    for (int index = 0; index < std::min(port.gid_tbl_len, 256); ++index) {
      ibv_gid_entry entry{};
      if (ibv_query_gid_ex(context.get(), number, static_cast<unsigned>(index), &entry, 0) != 0)
        continue;
      const ibv_global_route route{
          .dgid = entry.gid, .sgid_index = static_cast<std::uint8_t>(index), .hop_limit = 1};
      return {{.grh = route, .dlid = port.lid, .is_global = needs_gid, .port_num = number}};
    }
  }
  throw Error("loopback", ENETDOWN, "the card has no active port to test it on");
}

}  // namespace

SelfTest::SelfTest(const std::string& device)
    : context_(device),
      domain_(context_.get()),
      pages_(std::size_t{buffer_count} * buffer_size),
      region_(domain_, pages_.bytes(),
              IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
      channel_(context_.get()),
      cq_(context_.get(), 15, channel_.get()),
      completions_(cq_.get()),
      sender_(make_qp()),
      receiver_(make_qp()),
      sends_({sender_.get(), region_->lkey}),
      receives_({receiver_.get(), region_->lkey}) {
  const detail::QpPath path = loopback_path(context_);
  const auto connect = [&](const QueuePair& qp, const QueuePair& peer) {
    detail::apply(qp.get(),
                  {detail::to_init(path, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ),
                   detail::to_receive(path, peer->qp_num, 0, 1, 1), detail::to_send(0, 1)});
  };
  connect(sender_, receiver_);
  connect(receiver_, sender_);
  sends_.attach();
  receives_.attach();
}

QueuePair SelfTest::make_qp() const {
  ibv_qp_init_attr_ex attributes{.send_cq = cq_.get(),
                                 .recv_cq = cq_.get(),
                                 .cap = {.max_send_wr = 4,
                                         .max_recv_wr = 4,
                                         .max_send_sge = 1,
                                         .max_recv_sge = 1,
                                         .max_inline_data = longest_payload},
                                 .qp_type = IBV_QPT_RC,
                                 .comp_mask = IBV_QP_INIT_ATTR_PD,
                                 .pd = domain_.get()};
  return {create_qp(context_.get(), attributes), "mlx5dv_create_qp"};
}

std::span<std::byte> SelfTest::bytes_of(std::size_t index) const {
  return pages_.bytes().subspan(index * buffer_size, length_in(round_));
}

ibv_sge SelfTest::buffer(std::size_t index) const {
  return {reinterpret_cast<std::uintptr_t>(bytes_of(index).data()), length_in(round_),
          region_->lkey};
}

std::optional<std::string> SelfTest::advance(os::TimePoint now) {
  if (awaited_ == 0) {
    if (round_++ == rounds) return "";
    completions_.arm();
    is_asleep_ = true;
    deadline_ = now + round_timeout;
    round_ == rounds ? post_overlong_send() : post_round();
    return std::nullopt;
  }
  if (is_asleep_ && channel_.clear()) {
    completions_.count_event();
    is_asleep_ = false;
  }
  std::array<ibv_wc, 8> polled{};
  for (const ibv_wc& completion :
       std::span(polled).first(is_asleep_ ? 0 : completions_.poll(polled))) {
    const std::string error = error_in(completion);
    if (!error.empty()) return fmt::format("in round {}, {}", round_, error);
    awaited_ &= ~(1U << completion.wr_id);
  }
  std::string error;
  if (awaited_ == 0 && round_ != rounds) error = error_in_memory();
  if (awaited_ != 0 && now >= deadline_)
    error = is_asleep_ ? "no event came" : "a completion never came";
  if (error.empty()) return std::nullopt;
  return fmt::format("in round {}, {}", round_, error);
}

void SelfTest::post_round() {
  for (const auto [from, to] : transfers) {
    std::ranges::generate(bytes_of(from), [value = round_ * 31 + from * 7]() mutable {
      return static_cast<std::byte>(++value | 1);
    });
    std::ranges::fill(bytes_of(to), std::byte{0});
  }
  receives_.post(scratch_, 2, buffer_size, [this, work = unsigned{plain_receive}]() mutable {
    const unsigned index = work++;
    return queues::ReceiveRequest{index, buffer(index).addr};
  });
  auto chain = queues::chain_for(sends_, scratch_);
  chain.send(plain_send, buffer(plain_send), 0);
  chain.add_inline(
      {inline_send, IBV_WR_SEND_WITH_IMM, buffer(inline_send), IBV_SEND_SIGNALED, htobe32(round_)});
  chain.add(
      {write, IBV_WR_RDMA_WRITE, buffer(write), 0, 0, buffer(write_target).addr, region_->rkey});
  chain.add({read, IBV_WR_RDMA_READ, buffer(read), IBV_SEND_SIGNALED, 0, buffer(read_source).addr,
             region_->rkey});
  chain.post();
  awaited_ = 1U << inline_send | 1U << read | 1U << plain_receive | 1U << inline_receive;
}

/// Provokes error completions with a receive that is too short. That error was chosen because it
/// fails both QPs without raising an asynchronous event for the whole device.
void SelfTest::post_overlong_send() {
  receives_.post(scratch_, 1, 1, [this] {
    return queues::ReceiveRequest{plain_receive, buffer(plain_receive).addr};
  });
  auto chain = queues::chain_for(sends_, scratch_);
  chain.send(plain_send, buffer(plain_send), IBV_SEND_SIGNALED);
  chain.post();
  awaited_ = 1U << plain_send | 1U << plain_receive;
}

std::string SelfTest::error_in(const ibv_wc& completion) const {
  if (completion.status != IBV_WC_SUCCESS && round_ != rounds) {
    return fmt::format("a request failed: {}", ibv_wc_status_str(completion.status));
  }
  if (completion.wr_id >= buffer_count || (awaited_ >> completion.wr_id & 1) == 0) {
    return "a completion came that was not due";
  }
  if (round_ == rounds) {
    const bool is_known =
        completion.status != IBV_WC_SUCCESS && completion.status != IBV_WC_GENERAL_ERR;
    return is_known ? "" : "a message too long for its receive gave no known error";
  }
  if (completion.wr_id != inline_send && completion.byte_len != length_in(round_)) {
    return "a completion has the wrong length";
  }
  const bool has_immediate =
      (completion.wc_flags & IBV_WC_WITH_IMM) != 0 && completion.imm_data == htobe32(round_);
  return completion.wr_id != inline_receive || has_immediate ? "" : "immediate data was lost";
}

std::string SelfTest::error_in_memory() const {
  const bool is_whole = std::ranges::all_of(transfers, [this](Transfer transfer) {
    return std::ranges::equal(bytes_of(transfer.from), bytes_of(transfer.to));
  });
  return is_whole ? "" : "the bytes that arrived are not those that were sent";
}

std::string run_self_test(const std::string& device) try {
  if (std::string reason = unsupported_reason(Context(device).get()); !reason.empty())
    return reason;
  const auto test = std::make_unique<SelfTest>(device);
  for (const os::SteadyClock clock;; std::this_thread::sleep_for(SelfTest::interval)) {
    if (std::optional<std::string> verdict = test->advance(clock.now())) return *verdict;
  }
} catch (const Error& error) {
  return error.what();
}

}  // namespace ibrelay::mlx5
