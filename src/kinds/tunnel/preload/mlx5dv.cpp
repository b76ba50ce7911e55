// The functions of libmlx5 that the library replaces. Direct verbs would bypass the tunnel, so
// devices are reported not to support them. A program that calls them anyway gets an ordinary QP or
// CQ, or an error. mlx5dv.h need not be installed, so the few definitions needed are repeated here.

#include "kinds/tunnel/preload/process.hpp"

namespace {

using ibrelay::host::Devices;
using ibrelay::preload::fail_unsupported;
using ibrelay::preload::tunnel;

/// The layout of mlx5dv_qp_init_attr.
struct VendorQpAttributes {
  static constexpr std::uint64_t has_create_flags = 1;
  static constexpr std::uint32_t scatter_to_cqe_flags = 1 << 3 | 1 << 4;
  static constexpr std::uint32_t out_of_order_flag = 1 << 7;

  std::uint64_t comp_mask;
  std::uint32_t create_flags;
  /// Fields that only other bits of `comp_mask` bring into use.
  std::array<std::uint64_t, 3> rest;
};

/// libibverbs loads libmlx5 privately, where RTLD_NEXT would not find it. Null if it is not loaded.
template <typename Function>
Function* find_in_libmlx5(const char* name) {
  for (void* const library : ibrelay::preload::loaded_copies_of("libmlx5")) {
    if (void* const found = ibrelay::preload::symbol_in(library, name))
      return reinterpret_cast<Function*>(found);
  }
  return nullptr;
}

}  // namespace

extern "C" {

bool mlx5dv_is_supported(ibv_device* /*device*/) { return false; }

ibv_context* mlx5dv_open_device(ibv_device* /*device*/, void* /*attributes*/) {
  errno = EOPNOTSUPP;
  return nullptr;
}

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* attributes,
                         const void* vendor) {
  const auto real = find_in_libmlx5<decltype(mlx5dv_create_qp)>("mlx5dv_create_qp");
  const auto* given = static_cast<const VendorQpAttributes*>(vendor);
  VendorQpAttributes kept{.comp_mask = given != nullptr ? given->comp_mask : 0};
  // The flag for out-of-order placement can be dropped, since it is only a permission, and the
  // relay's QP would not have it.
  if (given != nullptr && (kept.comp_mask & VendorQpAttributes::has_create_flags) != 0) {
    kept.create_flags = given->create_flags & ~VendorQpAttributes::out_of_order_flag;
  }
  if (real == nullptr || tunnel() == nullptr ||
      kept.comp_mask > VendorQpAttributes::has_create_flags ||
      (kept.create_flags & ~VendorQpAttributes::scatter_to_cqe_flags) != 0) {
    return fail_unsupported("a QP with features of mlx5dv, such as DC,");
  }
  return Devices::create_qp_with(context, *attributes,
                                 [&] { return real(context, attributes, &kept); });
}

ibv_cq_ex* mlx5dv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* attributes, void* vendor) {
  const auto real = find_in_libmlx5<decltype(mlx5dv_create_cq)>("mlx5dv_create_cq");
  if (real == nullptr || tunnel() == nullptr) return fail_unsupported("mlx5dv_create_cq");
  return Devices::create_cq_with(
      context, *attributes, [&](ibv_cq_init_attr_ex* own) { return real(context, own, vendor); });
}

int mlx5dv_init_obj(void* /*objects*/, std::uint64_t /*types*/) {
  fail_unsupported("mlx5dv_init_obj, which gives a program its device's rings,");
  return errno;
}

void* mlx5dv_devx_obj_create(ibv_context* /*context*/, const void* /*in*/, size_t /*in_size*/,
                             void* /*out*/, size_t /*out_size*/) {
  return fail_unsupported("DEVX");
}

}  // extern "C"
