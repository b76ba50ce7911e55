// Makes a relay's engine damage one request that it posts through verbs, as $DAMAGE says, to show
// that a soak notices. The request still completes, so the engine itself sees nothing wrong.
// The engine can also crash or freeze at that request.

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

namespace {

/// The relay's own messages and descriptors are shorter than this.
constexpr std::uint32_t least_payload = 20'000;

/// Each provider has its own.
std::mutex providers_mutex;
std::map<const ibv_context*, decltype(ibv_context_ops::post_send)> providers;

int real_post_send(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
  std::unique_lock lock(providers_mutex);
  const auto post_send = providers.at(qp->context);
  lock.unlock();
  return post_send(qp, first, refused);
}

bool is_engine() {
  std::string name;
  std::ifstream("/proc/self/comm") >> name;
  return name == "ibrelay-engine";
}

bool is_victim(std::string_view damage, const ibv_qp& qp, const ibv_send_wr& request) {
  if (damage == "atomic") return request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (request.num_sge == 0 || request.sg_list->length < least_payload) return false;
  if (damage != "write" && damage != "read") return request.opcode == IBV_WR_SEND;
  // What the relay writes to the client is the result of a read.
  const std::string_view device = damage == "write" ? "rxe_b" : "rxe_a";
  return request.opcode == IBV_WR_RDMA_WRITE && qp.context->device->name == device;
}

void apply(std::string_view damage, ibv_send_wr& request) {
  if (damage == "atomic") {
    ++request.wr.atomic.compare_add;
  } else if (damage == "crash" || damage == "freeze") {
    std::raise(damage == "crash" ? SIGKILL : SIGSTOP);
  } else if (damage == "bit") {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): work requests carry addresses as integers
    reinterpret_cast<char*>(request.sg_list->addr)[least_payload - 1] ^= 1;
  } else if (damage == "loss") {
    request.opcode = IBV_WR_RDMA_WRITE;
    request.num_sge = 0;
  } else {
    --request.sg_list->length;
  }
}

int post_damaged(ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
  static const char* const damage = std::getenv("DAMAGE");
  static std::atomic<int> victims = 0;
  for (ibv_send_wr* request = first; request != nullptr; request = request->next) {
    if (damage == nullptr || !is_victim(damage, *qp, *request) || ++victims != 5) continue;
    // The relay reuses its work requests, so the damage is undone after the post.
    const ibv_send_wr whole = *request;
    apply(damage, *request);
    const int result = real_post_send(qp, first, refused);
    *request = whole;
    return result;
  }
  return real_post_send(qp, first, refused);
}

}  // namespace

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  if (is_engine() && context->ops.post_send != post_damaged) {
    const std::scoped_lock lock(providers_mutex);
    providers[context] = context->ops.post_send;
    context->ops.post_send = post_damaged;
  }
  return reinterpret_cast<decltype(&ibv_alloc_pd)>(dlsym(RTLD_NEXT, "ibv_alloc_pd"))(context);
}
