// Holds a client's Nth connect until its server has made its Nth listen. $LISTENS names a file that
// both can reach.
//
// perftest -R connects twice. Its server gives the signal for the second time before it listens.

#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

namespace {

std::streamoff listens_so_far() {
  return std::ifstream(std::getenv("LISTENS"), std::ios::ate).tellg();
}

}  // namespace

int rdma_listen(rdma_cm_id* id, int backlog) {
  static std::ofstream listens(std::getenv("LISTENS"));
  const int result =
      reinterpret_cast<decltype(&rdma_listen)>(dlsym(RTLD_NEXT, "rdma_listen"))(id, backlog);
  listens.put('.').flush();
  return result;
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  // A connect with no QP is not perftest's, but that of a tunnel's link.
  if (id->qp != nullptr) {
    static std::streamoff connects = 0;
    for (++connects; listens_so_far() < connects;) usleep(20'000);
  }
  return reinterpret_cast<decltype(&rdma_connect)>(dlsym(RTLD_NEXT, "rdma_connect"))(id,
                                                                                     conn_param);
}
