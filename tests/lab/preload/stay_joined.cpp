// Keeps a process in its multicast group, with its QP, until a signal ends it.
//
// mckey posts unsignalled sends and at once destroys its QP. Soft-RoCE sends from a kernel thread,
// so on a busy machine the QP can be gone before the datagrams have left.

#include <rdma/rdma_cma.h>
#include <unistd.h>

int rdma_leave_multicast(rdma_cm_id* /*id*/, sockaddr* /*addr*/) {
  for (;;) pause();
}
