// Loses every completion event, as a card would whose CQs could not be armed.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cerrno>

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const auto real = reinterpret_cast<decltype(&ibv_get_cq_event)>(
      dlvsym(RTLD_NEXT, "ibv_get_cq_event", "IBVERBS_1.1"));
  while (real(channel, cq, cq_context) == 0) ibv_ack_cq_events(*cq, 1);
  errno = EAGAIN;
  return -1;
}
