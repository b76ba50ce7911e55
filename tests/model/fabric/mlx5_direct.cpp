// The functions of libmlx5 that give a program a card's rings, and the pretend card behind them.

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

pretend_card::CardOverVerbs& direct_card() {
  State& fabric = state();
  if (!fabric.direct_card) {
    fabric.direct_card = std::make_unique<pretend_card::CardOverVerbs>(
        fabric.random.pick({64U, 128U}), [](ibv_cq* cq) { static_cast<Cq*>(cq)->notify(); });
  }
  return *fabric.direct_card;
}

}  // namespace

void State::as_card(const std::function<void(pretend_card::CardOverVerbs&)>& work) {
  if (!direct_card) return;
  ++depth;
  ++card_depth;
  try {
    work(*direct_card);
  } catch (const pretend_card::Violation& broken) {
    violation(broken.what());
  }
  --card_depth;
  --depth;
}

extern "C" {

bool mlx5dv_is_supported(ibv_device* device) {
  const Lock lock;
  return static_cast<Device*>(device)->spec.card.name == mlx5.name;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                         mlx5dv_qp_init_attr* mlx5_qp_attr) {
  const Lock lock;
  ibv_qp* const qp = create_queue_pair(context, qp_attr);
  if (qp == nullptr) return nullptr;
  // The self-test's QPs belong to no connection, and have a context to themselves.
  if (qp->qp_context != nullptr && static_cast<Qp*>(qp)->thread_domain == nullptr) {
    state().violation("a direct QP shares the doorbell registers that libmlx5 locks");
  }
  direct_card();
  state().as_card([&](auto& card) { card.adopt(qp, qp_attr->cap, *mlx5_qp_attr); });
  return qp;
}

int mlx5dv_init_obj(mlx5dv_obj* obj, std::uint64_t obj_type) {
  const Lock lock;
  direct_card().describe(*obj, obj_type);
  if (obj_type == MLX5DV_OBJ_CQ) {
    auto& cq = *static_cast<Cq*>(obj->cq.in);
    cq.has_ring = true;
    cq.watcher = [&cq] { state().as_card([&cq](auto& card) { card.write_completions(&cq); }); };
  }
  return 0;
}

}  // extern "C"
}  // namespace ibrelay::model
