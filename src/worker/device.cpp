#include "worker/device.hpp"

#include "rdma/mlx5/provider.hpp"

namespace ibrelay::worker {

QueuePair Device::create_qp(queues::DataPath path, ibv_qp_init_attr_ex attributes,
                            Depths depths) const {
  attributes.cap = {.max_send_wr = depths.send,
                    .max_recv_wr = depths.receive,
                    .max_send_sge = 1,
                    .max_recv_sge = 1,
                    .max_inline_data = depths.inline_size};
  attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
  if (path == queues::DataPath::verbs) {
    if (is_connectx() && attributes.qp_type == IBV_QPT_RC) mlx5::request_small_wqes(attributes);
    return {ibv_create_qp_ex(context.get(), &attributes), "ibv_create_qp"};
  }
  return {mlx5::create_qp(context.get(), attributes), "mlx5dv_create_qp"};
}

}  // namespace ibrelay::worker
