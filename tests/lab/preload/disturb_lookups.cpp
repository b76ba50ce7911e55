// Disturbs lookups while a file of the right name is in the working directory.

#include <dlfcn.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <csignal>

/// With "stop-after-address-lookup", the process stops once before it can read the result.
int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int timeout_ms) {
  const auto real =
      reinterpret_cast<decltype(&rdma_resolve_addr)>(dlsym(RTLD_NEXT, "rdma_resolve_addr"));
  const int result = real(id, src_addr, dst_addr, timeout_ms);
  if (unlink("stop-after-address-lookup") == 0) std::raise(SIGSTOP);
  return result;
}

/// With "block-route-lookup", the call waits, as it does for an ibacm that never answers.
int rdma_resolve_route(rdma_cm_id* id, int timeout_ms) {
  while (access("block-route-lookup", F_OK) == 0) usleep(100'000);
  const auto real =
      reinterpret_cast<decltype(&rdma_resolve_route)>(dlsym(RTLD_NEXT, "rdma_resolve_route"));
  return real(id, timeout_ms);
}

/// With "stop-at-name-lookup", the process stops once before it looks up a host's name.
int getaddrinfo(const char* name, const char* service, const addrinfo* req, addrinfo** pai) {
  const bool is_numeric = req != nullptr && (req->ai_flags & AI_NUMERICHOST) != 0;
  if (!is_numeric && unlink("stop-at-name-lookup") == 0) std::raise(SIGSTOP);
  const auto real = reinterpret_cast<decltype(&getaddrinfo)>(dlsym(RTLD_NEXT, "getaddrinfo"));
  return real(name, service, req, pai);
}
