// The functions of libibverbs that the library replaces.

#include "kinds/tunnel/preload/process.hpp"

using ibrelay::host::Devices;
using ibrelay::host::InternalCall;
using ibrelay::host::Process;
using ibrelay::host::QueuePairs;
using ibrelay::preload::register_with_shadow;
using ibrelay::preload::running;
using ibrelay::preload::tunnel;

// verbs.h hides these behind macros.
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace {

bool is_virtual(const ibv_context* context, uint8_t port) {
  const auto* view = tunnel() != nullptr ? tunnel()->views.find(context, port) : nullptr;
  return view != nullptr && view->is_virtual();
}

}  // namespace

extern "C" {

/// libibverbs refuses this once memory has been registered, as it has for the links. That does not
/// matter on a kernel that keeps registered memory right across a fork.
int ibv_fork_init() {
  using ibrelay::preload::symbol_in;
  int code = 0;
  for (void* const copy : ibrelay::preload::loaded_copies_of("libibverbs")) {
    auto* const init = reinterpret_cast<int (*)()>(symbol_in(copy, "ibv_fork_init"));
    auto* const status = reinterpret_cast<int (*)()>(symbol_in(copy, "ibv_is_fork_initialized"));
    const int result = init != nullptr ? init() : 0;
    if (result != 0 && (status == nullptr || status() != IBV_FORK_UNNEEDED)) code = result;
  }
  return code;
}

ibv_context* ibv_open_device(ibv_device* device) {
  const bool is_foreign = ibrelay::preload::RdmaCore::of_program(device).is_foreign(device);
  if (!ibrelay::preload::start()) return nullptr;
  if (is_foreign) {
    running()->runtime.warn(
        "this program uses two copies of libibverbs, and a tunnel serves only one; set "
        "LD_PRELOAD=libibverbs.so.1 before ibrelay exec, so that it uses the system's alone");
    errno = ENODEV;
    return nullptr;
  }
  const InternalCall internal;
  // Contexts that the library opens are adopted too, since librdmacm opens each device only once,
  // and shares it between the library and the program.
  ibv_context* const context = running()->devices.adopt(IBRELAY_REAL(ibv_open_device)(device));
  if (context != nullptr && !ibrelay::preload::loaded_copies_of("libuct_ib").empty()) {
    ibrelay::host::Device::find(context)->intercept_sends();
  }
  return context;
}

int ibv_close_device(ibv_context* context) {
  if (Process* process = running()) process->devices.release(context);
  const InternalCall internal;
  return IBRELAY_REAL(ibv_close_device)(context);
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const int code = IBRELAY_REAL(ibv_query_device)(context, device_attr);
  if (code == 0 && tunnel() != nullptr) Devices::mask_capabilities(*device_attr);
  return code;
}

/// Only programs built before the extended query_port call this. Their structure ends with
/// link_layer and flags.
int ibv_query_port(ibv_context* context, uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  const int code = IBRELAY_REAL(ibv_query_port)(context, port_num, port_attr);
  if (code == 0 && tunnel() != nullptr) {
    tunnel()->views.rewrite_port_attributes(context, port_num,
                                            *reinterpret_cast<ibv_port_attr*>(port_attr));
  }
  return code;
}

int ibv_query_gid(ibv_context* context, uint8_t port_num, int index, ibv_gid* gid) {
  const int result = IBRELAY_REAL(ibv_query_gid)(context, port_num, index, gid);
  if (result != 0 || tunnel() == nullptr) return result;
  ibv_gid_entry entry{*gid, static_cast<uint32_t>(index), port_num};
  *gid = tunnel()->devices.rewrite_gid(context, entry) ? entry.gid : ibv_gid();
  return 0;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs chose the name
int _ibv_query_gid_ex(ibv_context* context, uint32_t port_num, uint32_t gid_index,
                      ibv_gid_entry* entry, uint32_t flags, size_t entry_size) {
  const int code =
      IBRELAY_REAL(_ibv_query_gid_ex)(context, port_num, gid_index, entry, flags, entry_size);
  if (code != 0 || tunnel() == nullptr) return code;
  return tunnel()->devices.rewrite_gid(context, *entry) ? 0 : ENODATA;
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): likewise
ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
  const ssize_t count =
      IBRELAY_REAL(_ibv_query_gid_table)(context, entries, max_entries, flags, entry_size);
  if (count <= 0 || tunnel() == nullptr || entry_size != sizeof(*entries)) return count;
  ssize_t kept = 0;
  for (ibv_gid_entry entry : std::span(entries, static_cast<size_t>(count))) {
    if (tunnel()->devices.rewrite_gid(context, entry)) entries[kept++] = entry;
  }
  return kept;
}

int ibv_query_pkey(ibv_context* context, uint8_t port_num, int index, __be16* pkey) {
  if (!is_virtual(context, port_num))
    return IBRELAY_REAL(ibv_query_pkey)(context, port_num, index, pkey);
  if (index != 0) {
    errno = EINVAL;
    return -1;
  }
  *pkey = htobe16(ibrelay::host::virtual_partition_key);
  return 0;
}

int ibv_get_pkey_index(ibv_context* context, uint8_t port_num, __be16 pkey) {
  if (!is_virtual(context, port_num))
    return IBRELAY_REAL(ibv_get_pkey_index)(context, port_num, pkey);
  if (be16toh(pkey) == ibrelay::host::virtual_partition_key) return 0;
  errno = ENOENT;
  return -1;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  for (;; ibv_ack_async_event(event)) {
    const int result = IBRELAY_REAL(ibv_get_async_event)(context, event);
    if (result != 0 || !Devices::is_internal_event(*event)) return result;
  }
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  return register_with_shadow({reinterpret_cast<uintptr_t>(addr), static_cast<unsigned>(access)},
                              [&] { return IBRELAY_REAL(ibv_reg_mr)(pd, addr, length, access); });
}

ibv_mr* ibv_reg_mr_iova(ibv_pd* pd, void* addr, size_t length, uint64_t iova, int access) {
  return register_with_shadow({iova, static_cast<unsigned>(access)}, [&] {
    return IBRELAY_REAL(ibv_reg_mr_iova)(pd, addr, length, iova, access);
  });
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, uint64_t iova, unsigned access) {
  return register_with_shadow({iova, access}, [&] {
    return IBRELAY_REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access);
  });
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                          int access) {
  return register_with_shadow({iova, static_cast<unsigned>(access), fd, offset}, [&] {
    return IBRELAY_REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access);
  });
}

int ibv_rereg_mr(ibv_mr* mr, int flags, ibv_pd* pd, void* addr, size_t length, int access) {
  if (tunnel() == nullptr) return IBRELAY_REAL(ibv_rereg_mr)(mr, flags, pd, addr, length, access);
  tunnel()->runtime.fail_unsupported("ibv_rereg_mr");
  return IBV_REREG_MR_ERR_INPUT;
}

int ibv_dereg_mr(ibv_mr* mr) {
  return tunnel() != nullptr ? Devices::deregister(mr) : IBRELAY_REAL(ibv_dereg_mr)(mr);
}

int ibv_destroy_cq(ibv_cq* cq) {
  return tunnel() != nullptr ? tunnel()->qps.destroy(cq) : IBRELAY_REAL(ibv_destroy_cq)(cq);
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (Process* process = tunnel()) return process->devices.create_qp(pd, qp_init_attr);
  return IBRELAY_REAL(ibv_create_qp)(pd, qp_init_attr);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  if (Process* process = tunnel()) return process->qps.modify(qp, attr, attr_mask);
  return IBRELAY_REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask, ibv_qp_init_attr* init_attr) {
  if (Process* process = tunnel()) return process->qps.query(qp, attr, attr_mask, init_attr);
  return IBRELAY_REAL(ibv_query_qp)(qp, attr, attr_mask, init_attr);
}

int ibv_destroy_qp(ibv_qp* qp) {
  return tunnel() != nullptr ? tunnel()->qps.destroy(qp) : IBRELAY_REAL(ibv_destroy_qp)(qp);
}

// ECE is not supported: a QP's real peer is the relay's QP, which the options that the two programs
// negotiate would not suit.
int ibv_query_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) { return errno = EOPNOTSUPP; }
int ibv_set_ece(ibv_qp* /*qp*/, ibv_ece* /*ece*/) { return errno = EOPNOTSUPP; }

ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  if (Process* process = tunnel()) return process->qps.create_address(pd, attr);
  return IBRELAY_REAL(ibv_create_ah)(pd, attr);
}

/// This is replaced because libibverbs's version may call its own ibv_create_ah directly.
ibv_ah* ibv_create_ah_from_wc(ibv_pd* pd, ibv_wc* wc, ibv_grh* grh, uint8_t port_num) {
  ibv_ah_attr path{};
  return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &path) == 0 ? ibv_create_ah(pd, &path)
                                                                         : nullptr;
}

int ibv_destroy_ah(ibv_ah* ah) {
  return tunnel() != nullptr ? QueuePairs::destroy(ah) : IBRELAY_REAL(ibv_destroy_ah)(ah);
}

// Objects from another process are not supported, since the library can neither track them nor give
// them shadow MRs.

ibv_context* ibv_import_device(int /*cmd_fd*/) {
  return ibrelay::preload::fail_unsupported("ibv_import_device");
}

ibv_mr* ibv_import_mr(ibv_pd* /*pd*/, uint32_t /*mr_handle*/) {
  return ibrelay::preload::fail_unsupported("ibv_import_mr");
}

ibv_dm* ibv_import_dm(ibv_context* /*context*/, uint32_t /*dm_handle*/) {
  return ibrelay::preload::fail_unsupported("ibv_import_dm");
}

}  // extern "C"
