#include "rdma/mlx5/provider.hpp"

#if __has_include(<infiniband/mlx5dv.h>) && !defined(IBRELAY_WITHOUT_MLX5)

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>

#include "rdma/mlx5/barriers.hpp"
#include "rdma/mlx5/format.hpp"

namespace ibrelay::mlx5 {
namespace {

struct Library {
  decltype(&mlx5dv_is_supported) is_supported = find<decltype(is_supported)>("mlx5dv_is_supported");
  decltype(&mlx5dv_create_qp) create_qp = find<decltype(create_qp)>("mlx5dv_create_qp");
  decltype(&mlx5dv_init_obj) init_obj = find<decltype(init_obj)>("mlx5dv_init_obj");

  /// Finds what the program would call if it were linked with the library.
  template <typename Function>
  static Function find(const char* name) {
    dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_GLOBAL);
    return reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
  }
};

const Library& library() {
  static const Library loaded;
  return loaded;
}

void describe(mlx5dv_obj object, std::uint64_t type) {
  if (const int code = library().init_obj(&object, type)) throw Error("mlx5dv_init_obj", code);
}

}  // namespace

std::string unsupported_reason(ibv_context* context) {
  if (!has_barriers) return "the direct path runs only on x86-64 and ARM64";
  if (library().is_supported == nullptr || library().create_qp == nullptr ||
      library().init_obj == nullptr) {
    return "libmlx5.so.1 is missing; install ibverbs-providers";
  }
  return library().is_supported(context->device) ? "" : "its driver is not mlx5";
}

ibv_qp* create_qp(ibv_context* context, ibv_qp_init_attr_ex& attributes) {
  request_small_wqes(attributes);
  mlx5dv_qp_init_attr own{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                          .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
  return library().create_qp(context, &attributes, &own);
}

QpRings rings_of(ibv_qp* qp) {
  mlx5dv_qp rings{};
  describe({.qp = {qp, &rings}}, MLX5DV_OBJ_QP);
  if (rings.sq.stride != block_size || rings.rq.stride != sizeof(DataSegment)) {
    throw Error("mlx5dv_init_obj", EOPNOTSUPP,
                "its rings have an unknown layout; unset MLX5_QP_SIGNATURE");
  }
  return {static_cast<std::byte*>(rings.sq.buf),
          rings.sq.wqe_cnt,
          static_cast<std::byte*>(rings.rq.buf),
          rings.rq.wqe_cnt,
          rings.dbrec,
          static_cast<std::uint64_t*>(rings.bf.reg)};
}

CqRing ring_of(ibv_cq* cq) {
  mlx5dv_cq ring{};
  describe({.cq = {cq, &ring}}, MLX5DV_OBJ_CQ);
  return {
      static_cast<std::byte*>(ring.buf),
      ring.cqe_cnt,
      ring.cqe_size,
      ring.cqn,
      ring.dbrec,
      static_cast<std::uint64_t*>(ring.cq_uar) + arming_register_offset / sizeof(std::uint64_t)};
}

}  // namespace ibrelay::mlx5

#else

namespace ibrelay::mlx5 {

std::string unsupported_reason(ibv_context* /*context*/) {
  return "this ibrelay was built without libmlx5's header; install it, and build again";
}

ibv_qp* create_qp(ibv_context* context, ibv_qp_init_attr_ex& /*attributes*/) {
  throw Error("mlx5dv_create_qp", ENOSYS, unsupported_reason(context));
}

QpRings rings_of(ibv_qp* qp) {
  throw Error("mlx5dv_init_obj", ENOSYS, unsupported_reason(qp->context));
}

CqRing ring_of(ibv_cq* cq) {
  throw Error("mlx5dv_init_obj", ENOSYS, unsupported_reason(cq->context));
}

}  // namespace ibrelay::mlx5

#endif
