// Usage: newer_verbs ibv_reg_mr_ex|ibv_reg_buf_mr|mlx5dv_create_qp
//
// Run under `ibrelay exec`, on a guest with a port on each fabric. It writes from one to the other,
// with a region or a QP from the function named, which the installed headers need not declare.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

#include "hand_made_qp.hpp"

namespace {

using ibrelay::lab::HandMadeQp;

/// Too long to travel with its descriptor, so the relay needs the region's shadow.
constexpr std::uint32_t length = 20000;

template <typename Function>
Function* load(const char* library, const char* name, const char* version) {
  void* const found = dlvsym(dlopen(library, RTLD_NOW), name, version);
  if (found == nullptr) throw std::runtime_error(std::string(library) + " has no " + name);
  return reinterpret_cast<Function*>(found);
}

ibv_mr* register_extended(ibv_pd* pd, std::size_t size) {
  constexpr std::uint64_t has_address = 2;
  static std::array<std::byte, length> memory;
  struct {
    std::size_t length;
    int access;
    std::uint64_t comp_mask;
    std::uint64_t iova;
    void* address;
    std::array<std::uint64_t, 4> rest;
  } attributes{size, HandMadeQp::access, has_address, 0, memory.data()};
  return load<ibv_mr*(ibv_pd*, void*)>("libibverbs.so.1", "ibv_reg_mr_ex", "IBVERBS_1.15")(
      pd, &attributes);
}

ibv_mr* register_buffer(ibv_pd* pd, std::size_t size) {
  void* buffer = nullptr;
  void* const address = load<void*(ibv_pd*, std::size_t, void**)>(
      "libibverbs.so.1", "ibv_alloc_buf", "IBVERBS_1.17")(pd, size, &buffer);
  if (address == nullptr) throw ibrelay::Error("ibv_alloc_buf", errno);
  return load<ibv_mr*(ibv_pd*, void*, void*, std::size_t, int)>(
      "libibverbs.so.1", "ibv_reg_buf_mr", "IBVERBS_1.17")(pd, buffer, address, size,
                                                           HandMadeQp::access);
}

/// As perftest asks for out-of-order placement.
ibv_qp* create_vendors_qp(ibv_context* context, ibv_qp_init_attr_ex& wanted) {
  constexpr std::uint64_t has_create_flags = 1;
  constexpr std::uint64_t out_of_order = 1 << 7;
  std::array<std::uint64_t, 5> vendor{has_create_flags, out_of_order};
  return load<ibv_qp*(ibv_context*, ibv_qp_init_attr_ex*, void*)>(
      "libmlx5.so.1", "mlx5dv_create_qp", "MLX5_1.3")(context, &wanted, vendor.data());
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view function = argc > 1 ? argv[1] : "";
  HandMadeQp::Makers makers;
  if (function == "ibv_reg_mr_ex") makers.region = register_extended;
  if (function == "ibv_reg_buf_mr") makers.region = register_buffer;
  if (function == "mlx5dv_create_qp") makers.qp = create_vendors_qp;
  if (!makers.region && !makers.qp) throw std::runtime_error("name a function");

  const auto [near, far] = ibrelay::lab::both_devices();
  const HandMadeQp writer(near, length, makers);
  const HandMadeQp target(far, length);
  writer.connect_to(target);
  target.connect_to(writer);
  writer.mark(target, 0, length);
  writer.await_completion();
  if (std::ranges::equal(writer.memory(), target.memory())) std::puts("the write has landed");
} catch (const std::exception& error) {
  std::fprintf(stderr, "newer_verbs: %s\n", error.what());
  return 1;
}
