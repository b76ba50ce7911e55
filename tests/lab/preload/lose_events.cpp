// Loses the completion events of the direct data path's self-test, as a faulty card would.

#include <dlfcn.h>
#include <infiniband/verbs.h>

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const auto get =
      reinterpret_cast<decltype(&ibv_get_cq_event)>(dlsym(RTLD_NEXT, "ibv_get_cq_event"));
  const auto acknowledge =
      reinterpret_cast<decltype(&ibv_ack_cq_events)>(dlsym(RTLD_NEXT, "ibv_ack_cq_events"));
  constexpr int self_test_cq_size = 15;
  int result = get(channel, cq, cq_context);
  for (; result == 0 && (*cq)->cqe == self_test_cq_size; result = get(channel, cq, cq_context)) {
    acknowledge(*cq, 1);
  }
  return result;
}
