// Loses every completion event, as a card would whose CQs could not be armed.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cerrno>

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const auto get =
      reinterpret_cast<decltype(&ibv_get_cq_event)>(dlsym(RTLD_NEXT, "ibv_get_cq_event"));
  const auto acknowledge =
      reinterpret_cast<decltype(&ibv_ack_cq_events)>(dlsym(RTLD_NEXT, "ibv_ack_cq_events"));
  while (get(channel, cq, cq_context) == 0) acknowledge(*cq, 1);
  errno = EAGAIN;
  return -1;
}
