// The functions of libibverbs that make and destroy objects.

#include "null_device/objects.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <string_view>

#undef ibv_reg_mr

namespace null = ibrelay::null_device;

namespace {

null::Settings configured;
std::atomic<std::uint32_t> last_number = 0;

ibv_device device_named(std::string_view name) {
  ibv_device device{};
  name.copy(device.name, sizeof(device.name) - 1);
  return device;
}

template <typename Object>
int destroy_object(Object* object) {
  delete object;
  return 0;
}

}  // namespace

void null::configure(const Settings& settings) { configured = settings; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): verbs.h chose the others

ibv_device** ibv_get_device_list(int* count) {
  static ibv_device first = device_named(null::first_name);
  static ibv_device second = device_named(null::second_name);
  static std::array<ibv_device*, 3> list{&first, &second, nullptr};
  if (count != nullptr) *count = 2;
  return list.data();
}

void ibv_free_device_list(ibv_device** /*list*/) {}

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  return new null::NullContext{{.device = device,
                                .ops = null::data_path(configured.interleave, /*with_peers=*/false),
                                .cmd_fd = -1,
                                .async_fd = -1},
                               configured};
}

int ibv_close_device(ibv_context* context) {
  return destroy_object(static_cast<null::NullContext*>(context));
}

int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
  *limits = {.max_qp_wr = 1 << 15,
             .max_sge = 1,
             .max_cqe = static_cast<null::NullContext*>(context)->settings.max_cqe};
  return 0;
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  return new ibv_pd{.context = context, .handle = ++last_number};
}

int ibv_dealloc_pd(ibv_pd* domain) { return destroy_object(domain); }

/// A domain's regions share one key, so that checking a request's key takes one comparison.
ibv_mr* ibv_reg_mr(ibv_pd* domain, void* start, std::size_t length, int /*access*/) {
  return new ibv_mr{.context = domain->context,
                    .pd = domain,
                    .addr = start,
                    .length = length,
                    .lkey = domain->handle,
                    .rkey = domain->handle};
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* start, std::size_t length, std::uint64_t /*iova*/,
                         unsigned access) {
  return ibv_reg_mr(domain, start, length, static_cast<int>(access));
}

int ibv_dereg_mr(ibv_mr* region) { return destroy_object(region); }

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const int descriptor = eventfd(0, EFD_CLOEXEC);
  return descriptor < 0 ? nullptr : new ibv_comp_channel{.context = context, .fd = descriptor};
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  close(channel->fd);
  return destroy_object(channel);
}

int ibv_get_cq_event(ibv_comp_channel* /*channel*/, ibv_cq** /*queue*/, void** /*context*/) {
  errno = EAGAIN;
  return -1;
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* user_context,
                      ibv_comp_channel* channel, int /*vector*/) {
  return new null::NullQueue{
      {.context = context, .channel = channel, .cq_context = user_context, .cqe = entries},
      null::EntryRing<null::FinishedSend>(static_cast<std::uint32_t>(entries))};
}

int ibv_destroy_cq(ibv_cq* queue) { return destroy_object(static_cast<null::NullQueue*>(queue)); }

ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  const std::uint32_t number = ++last_number;
  return new null::NullPair{
      {.context = domain->context,
       .pd = domain,
       .send_cq = wanted->send_cq,
       .recv_cq = wanted->recv_cq,
       .qp_num = number,
       .qp_type = wanted->qp_type},
      {.posted = null::EntryRing<null::PostedReceive>(wanted->cap.max_recv_wr),
       .key = domain->handle,
       .qp_num = number},
      {.completions = static_cast<null::NullQueue*>(wanted->send_cq),
       .key = domain->handle,
       .qp_num = number}};
}

int ibv_modify_qp(ibv_qp* pair, ibv_qp_attr* attributes, int mask) {
  if ((mask & IBV_QP_STATE) != 0) pair->state = attributes->qp_state;
  return 0;
}

int ibv_destroy_qp(ibv_qp* pair) { return destroy_object(static_cast<null::NullPair*>(pair)); }

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
