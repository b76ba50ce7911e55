#pragma once

#include <concepts>
#include <memory>

#include "rdma/mlx5/queues.hpp"
#include "rdma/queues/verbs.hpp"

namespace ibrelay::worker {

/// Makes the instance of a task's template that suits the data paths of its two QPs. `Direct` is
/// mlx5::Rings for a task that consumes its own CQEs.
template <typename Base, template <typename, typename> class Kind, typename Direct = mlx5::Direct,
          typename... Arguments>
std::unique_ptr<Base> make_for_paths(const queues::Leg& first, const queues::Leg& second,
                                     Arguments&&... arguments) {
  using queues::Verbs;
  const bool second_is_direct = second.path == queues::DataPath::mlx5;
  if (first.path == queues::DataPath::mlx5) {
    if (second_is_direct) return std::make_unique<Kind<Direct, Direct>>(arguments...);
    return std::make_unique<Kind<Direct, Verbs>>(arguments...);
  }
  if (second_is_direct) return std::make_unique<Kind<Verbs, Direct>>(arguments...);
  return std::make_unique<Kind<Verbs, Verbs>>(arguments...);
}

/// Whether a task is itself the consumer of this work queue's CQEs.
template <typename Queue>
inline constexpr bool is_ring = std::same_as<std::remove_cvref_t<Queue>, mlx5::SendRing> ||
                                std::same_as<std::remove_cvref_t<Queue>, mlx5::ReceiveRing>;

/// Attaches or detaches one work queue of `qp`. The consumer is used only if the queue is a ring.
template <typename Queue>
void set_queue_attached(bool is_attached, Queue& queue, const ibv_qp* qp,
                        mlx5::Consumer& consumer) {
  if constexpr (is_ring<Queue>) {
    const auto direction =
        std::same_as<Queue, mlx5::SendRing> ? mlx5::Direction::send : mlx5::Direction::receive;
    is_attached ? mlx5::CompletionRing::attach(qp, direction, consumer)
                : mlx5::CompletionRing::detach(qp, direction);
  } else {
    is_attached ? queue.attach() : queue.detach();
  }
}

}  // namespace ibrelay::worker
