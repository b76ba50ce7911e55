// The functions that libibverbs has gained since rdma-core 58. A program may bring a newer library
// than this one was built against, so they are declared here, under names of their own.

#include "kinds/tunnel/preload/process.hpp"

namespace ibrelay::preload {

/// The start of ibv_mr_init_attr.
struct MrInitAttr {
  enum Mask : std::uint64_t { has_iova = 1, has_address = 2, has_dmabuf = 4 };

  std::size_t length;
  int access;
  std::uint64_t comp_mask;
  std::uint64_t iova;
  void* address;
  int dmabuf;
  std::uint64_t offset;
};

ibv_mr* reg_mr_ex(ibv_pd* pd, MrInitAttr* attributes) __asm__("ibv_reg_mr_ex");
ibv_mr* reg_buf_mr(ibv_pd* pd, void* buffer, void* address, std::size_t length,
                   int access) __asm__("ibv_reg_buf_mr");
void* create_comp_cntr(ibv_context* context, void* attributes) __asm__("ibv_create_comp_cntr");

ibv_mr* reg_mr_ex(ibv_pd* pd, MrInitAttr* attributes) {
  static const auto real = reinterpret_cast<decltype(&reg_mr_ex)>(next("ibv_reg_mr_ex"));
  if (real == nullptr) return fail_unsupported("ibv_reg_mr_ex, which this libibverbs lacks,");
  const auto has = [&](MrInitAttr::Mask field) { return (attributes->comp_mask & field) != 0; };
  host::Registration registration{.access = static_cast<unsigned>(attributes->access)};
  if (has(MrInitAttr::has_address))
    registration.iova = reinterpret_cast<std::uintptr_t>(attributes->address);
  if (has(MrInitAttr::has_iova)) registration.iova = attributes->iova;
  if (has(MrInitAttr::has_dmabuf)) {
    registration.dmabuf = attributes->dmabuf;
    registration.offset = attributes->offset;
  }
  return register_with_shadow(registration, [&] { return real(pd, attributes); });
}

ibv_mr* reg_buf_mr(ibv_pd* pd, void* buffer, void* address, std::size_t length, int access) {
  static const auto real = reinterpret_cast<decltype(&reg_buf_mr)>(next("ibv_reg_buf_mr"));
  if (real == nullptr) return fail_unsupported("ibv_reg_buf_mr, which this libibverbs lacks,");
  return register_with_shadow(
      {reinterpret_cast<std::uintptr_t>(address), static_cast<unsigned>(access)},
      [&] { return real(pd, buffer, address, length, access); });
}

/// A counter would count the real QP's completions, but that QP sends nothing through a tunnel.
void* create_comp_cntr(ibv_context* /*context*/, void* /*attributes*/) {
  return fail_unsupported("a completion counter");
}

}  // namespace ibrelay::preload
