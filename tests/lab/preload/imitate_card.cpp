// Makes Soft-RoCE differ as $CARD says: "iwarp" reports that transport, and "mlx5" refuses a send
// queue deeper than 8,192 entries. The lab's kernels have no software iWARP.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdlib>
#include <string_view>

namespace {

bool imitates(std::string_view card) {
  const char* const setting = std::getenv("CARD");
  return setting != nullptr && card == setting;
}

}  // namespace

ibv_device** ibv_get_device_list(int* num_devices) {
  ibv_device** const list = reinterpret_cast<decltype(&ibv_get_device_list)>(
      dlsym(RTLD_NEXT, "ibv_get_device_list"))(num_devices);
  for (ibv_device** each = list; imitates("iwarp") && each != nullptr && *each != nullptr; ++each) {
    (*each)->transport_type = IBV_TRANSPORT_IWARP;
  }
  return list;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  if (imitates("mlx5") && qp_init_attr->cap.max_send_wr > 8192) {
    errno = EINVAL;
    return nullptr;
  }
  return reinterpret_cast<decltype(&ibv_create_qp)>(dlsym(RTLD_NEXT, "ibv_create_qp"))(
      pd, qp_init_attr);
}
