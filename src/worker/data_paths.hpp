#pragma once

#include <memory>

#include "rdma/mlx5/queues.hpp"
#include "rdma/queues/verbs.hpp"

namespace ibrelay::worker {

/// Makes the instance of a task's template that suits the data paths of its two QPs.
template <typename Base, template <typename, typename> class Kind, typename... Arguments>
std::unique_ptr<Base> make_for_paths(const queues::Leg& first, const queues::Leg& second,
                                     Arguments&&... arguments) {
  using mlx5::Direct;
  using queues::Verbs;
  const bool second_is_direct = second.path == queues::DataPath::mlx5;
  if (first.path == queues::DataPath::mlx5) {
    if (second_is_direct) return std::make_unique<Kind<Direct, Direct>>(arguments...);
    return std::make_unique<Kind<Direct, Verbs>>(arguments...);
  }
  if (second_is_direct) return std::make_unique<Kind<Verbs, Direct>>(arguments...);
  return std::make_unique<Kind<Verbs, Verbs>>(arguments...);
}

}  // namespace ibrelay::worker
