#include "support/random_plan.hpp"

#include <optional>
#include <utility>

#include "model/fabric/random.hpp"

namespace ibrelay::random_verbs {
namespace {

/// Writes one side's requests, and the receives that they need on the other.
class Author {
 public:
  Author(model::Random& random, Side& own, Side& peer) : random_(random), own_(own), peer_(peer) {}

  void add_any() {
    const std::size_t choice = random_.index(10);
    if (choice == 0 && written_) return add_overwrite();
    if (choice == 1 && written_) return add_read_back();
    if (choice == 2 && fetched_) return add_fenced();
    add(random_.pick({IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE,
                      IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP,
                      IBV_WR_ATOMIC_FETCH_AND_ADD}),
        random_.between(0, random_.pick({0U, 16U, 200U, 600U, 600U, 5000U, 40000U})));
  }

  Request& add(ibv_wr_opcode opcode, std::uint32_t length) {
    Request& request = own_.requests.emplace_back(Request{opcode});
    request.value = random_.between(0, 2);
    if (random_.percent(40)) request.flags |= IBV_SEND_SIGNALED;
    if (opcode >= IBV_WR_ATOMIC_CMP_AND_SWP) {
      request.local = {take(own_, 8)};
      request.remote_offset = 8 * random_.between(0, Plan::atomic_bytes / 8 - 1);
      return request;
    }
    request.local = scatter(own_, length);
    const bool is_send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
    if (is_send || opcode == IBV_WR_RDMA_WRITE_WITH_IMM) {
      peer_.receives.push_back(scatter(peer_, is_send ? length + random_.between(0, 9) : 0));
      if (random_.percent(30)) request.flags |= IBV_SEND_SOLICITED;
    }
    if (!is_send) request.remote_offset = take(peer_, length).offset;
    if (opcode == IBV_WR_RDMA_READ) {
      if (length != 0) fetched_ = request.local;
    } else if (length <= Plan::most_inline_bytes && random_.percent(40)) {
      request.flags |= IBV_SEND_INLINE;
    }
    if (opcode == IBV_WR_RDMA_WRITE) written_ = {request.remote_offset, length};
    return request;
  }

 private:
  /// A short write must not overtake the long one before it.
  void add_overwrite() {
    const Range earlier = written_.value_or(Range());
    const std::uint32_t length = std::min(earlier.length, random_.between(1, 64));
    add(IBV_WR_RDMA_WRITE, length).remote_offset = earlier.offset + earlier.length - length;
    written_ = earlier;
  }
  void add_read_back() {
    const Range earlier = std::exchange(written_, std::nullopt).value_or(Range());
    add(IBV_WR_RDMA_READ, earlier.length).remote_offset = earlier.offset;
  }
  /// Sends on what a read is still bringing.
  void add_fenced() {
    const std::vector<Range> source = fetched_.value_or(std::vector<Range>());
    std::uint32_t length = 0;
    for (const Range& range : source) length += range.length;
    Request& request = add(random_.pick({IBV_WR_SEND, IBV_WR_RDMA_WRITE}), length);
    request.local = source;
    request.flags = (request.flags | IBV_SEND_FENCE) & ~unsigned{IBV_SEND_INLINE};
  }

  static Range take(Side& side, std::uint32_t length) {
    const Range range{side.memory_size, length};
    side.memory_size += (length + 15) / 8 * 8;
    return range;
  }
  std::vector<Range> scatter(Side& side, std::uint32_t length) {
    std::vector<Range> ranges;
    for (std::uint32_t left = random_.between(1, Plan::most_entries); length != 0; --left) {
      ranges.push_back(take(side, left == 1 ? length : random_.between(1, length)));
      length -= ranges.back().length;
    }
    return ranges;
  }

  model::Random& random_;
  Side& own_;
  Side& peer_;
  std::optional<Range> written_;
  std::optional<std::vector<Range>> fetched_;
};

void add_fault(Plan& plan, Author& author, model::Random& random) {
  std::vector<Request>& requests = plan.sides[0].requests;
  auto& receives = plan.sides[1].receives;
  if (plan.fault == Fault::forbidden_by_qp || plan.fault == Fault::dead_peer) requests.clear();
  // A device may find a wrong local key while earlier requests are still under way.
  if (plan.fault == Fault::wrong_local_key) requests.back().flags |= IBV_SEND_SIGNALED;
  plan.faulty = requests.size();
  const bool is_send = plan.fault == Fault::missing_receive || plan.fault == Fault::short_receive;
  const ibv_wr_opcode one_sided = plan.fault == Fault::wrong_local_key
                                      ? IBV_WR_RDMA_WRITE
                                      : random.pick({IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ});
  author.add(is_send ? IBV_WR_SEND : one_sided, random.between(2, 1000)).flags &=
      ~unsigned{IBV_SEND_INLINE};
  const std::size_t receives_posted = receives.size() - (plan.fault == Fault::missing_receive);
  if (plan.fault == Fault::short_receive) receives.back() = {{receives.back().front().offset, 1}};
  for (std::size_t count = random.index(6); count != 0; --count) author.add_any();
  if (plan.fault == Fault::missing_receive) receives.resize(receives_posted);
  plan.depth = static_cast<std::uint32_t>(requests.size());
}

}  // namespace

Plan::Plan(std::uint64_t its_seed) : seed(its_seed) {
  model::Random random(seed);
  depth = random.pick({1U, 2U, 7U, 16U, 64U});
  signals_all = random.percent(20);
  uses_srq = random.percent(30);
  uses_extended_verbs = random.percent(40);
  // Faults take turns, so that a few seeds in a row meet them all.
  constexpr auto faults = static_cast<std::uint64_t>(Fault::dead_peer);
  if (seed % 2 == 1) fault = static_cast<Fault>(1 + seed / 2 % faults);
  for (Side& side : sides) side.memory_size = atomic_bytes;

  for (std::size_t side = 0; side < (fault == Fault::none ? 2 : 1); ++side) {
    Author author(random, sides.at(side), sides.at(1 - side));
    for (auto count = random.between(1, fault == Fault::none ? 80 : 12); count != 0; --count) {
      author.add_any();
    }
    if (fault != Fault::none) add_fault(*this, author, random);
    // A send queue empties only through its signalled requests.
    std::vector<Request>& requests = sides.at(side).requests;
    for (std::size_t index = depth - 1; index < requests.size(); index += depth) {
      requests[index].flags |= IBV_SEND_SIGNALED;
    }
    requests.back().flags |= IBV_SEND_SIGNALED;
  }
}

}  // namespace ibrelay::random_verbs
