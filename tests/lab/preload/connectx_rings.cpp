// Makes Soft-RoCE look like a ConnectX to the direct data path. A thread plays the card: it carries
// out what is written to the rings with Soft-RoCE's own verbs. With $DAMAGE set, it loses events.

#include <dlfcn.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <mutex>
#include <thread>

#include "pretend_card/over_verbs.hpp"

#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name))

namespace {

struct Card {
  Card() {
    sigset_t all{};
    sigset_t before{};
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    std::thread([this] { run(); }).detach();
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void run() {
    for (;; usleep(1000)) {
      const std::scoped_lock lock(mutex);
      rings.read_rings();
      rings.write_completions();
    }
  }

  std::mutex mutex;
  std::map<ibv_comp_channel*, ibv_cq*> cq_of_channel;
  ibrelay::pretend_card::CardOverVerbs rings{64, [](ibv_cq* cq) {
                                               if (std::getenv("DAMAGE") == nullptr)
                                                 eventfd_write(cq->channel->fd, 1);
                                             }};
};

/// It is never destroyed, since its thread never ends.
Card& card() {
  static Card* const instance = new Card;
  return *instance;
}

}  // namespace

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const int code = REAL(ibv_query_device)(context, device_attr);
  device_attr->vendor_id = 0x02c9;
  return code;
}

bool mlx5dv_is_supported(ibv_device* /*device*/) { return true; }

ibv_qp* mlx5dv_create_qp(ibv_context* context, ibv_qp_init_attr_ex* qp_attr,
                         mlx5dv_qp_init_attr* mlx5_qp_attr) {
  ibv_qp_init_attr_ex plain = *qp_attr;
  plain.comp_mask = IBV_QP_INIT_ATTR_PD;
  ibv_qp* const qp = ibv_create_qp_ex(context, &plain);
  const std::scoped_lock lock(card().mutex);
  if (qp != nullptr) card().rings.adopt(qp, qp_attr->cap, *mlx5_qp_attr);
  return qp;
}

int mlx5dv_init_obj(mlx5dv_obj* obj, std::uint64_t obj_type) {
  const std::scoped_lock lock(card().mutex);
  card().rings.describe(*obj, obj_type);
  if (obj_type == MLX5DV_OBJ_CQ) {
    // Its events now come from the thread.
    ibv_comp_channel* const channel = obj->cq.in->channel;
    close(std::exchange(channel->fd, eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK | EFD_CLOEXEC)));
    card().cq_of_channel[channel] = obj->cq.in;
  }
  return 0;
}

/// A card knows of a receive as soon as it is posted, and so before its QP is ready.
int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  const std::scoped_lock lock(card().mutex);
  card().rings.read_rings();
  return REAL(ibv_modify_qp)(qp, attr, attr_mask);
}

int ibv_destroy_qp(ibv_qp* qp) {
  const std::scoped_lock lock(card().mutex);
  card().rings.forget(qp);
  return REAL(ibv_destroy_qp)(qp);
}

int ibv_destroy_cq(ibv_cq* cq) {
  const std::scoped_lock lock(card().mutex);
  if (card().rings.has(cq)) card().cq_of_channel.erase(cq->channel);
  card().rings.forget(cq);
  return REAL(ibv_destroy_cq)(cq);
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  std::unique_lock lock(card().mutex);
  const auto found = card().cq_of_channel.find(channel);
  if (found == card().cq_of_channel.end()) {
    lock.unlock();
    return REAL(ibv_get_cq_event)(channel, cq, cq_context);
  }
  *cq = found->second;
  eventfd_t unused = 0;
  return eventfd_read(channel->fd, &unused);
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const std::scoped_lock lock(card().mutex);
  if (!card().rings.has(cq)) REAL(ibv_ack_cq_events)(cq, nevents);
}
