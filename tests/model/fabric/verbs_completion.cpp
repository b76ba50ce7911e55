// Completion queues and their channels.

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

int poll_cq(ibv_cq* handle, int most, ibv_wc* completions) {
  const Call call("ibv_poll_cq");
  auto& cq = *static_cast<Cq*>(handle);
  if (!call.accepts(cq) || cq.overrun) return -1;
  if (cq.has_ring && state().card_depth == 0) return -call.misuse("the program has its ring");
  cq.poller = current_thread();
  int count = 0;
  for (; count < most && !cq.entries.empty(); cq.entries.pop_front()) {
    const Cq::Entry& entry = cq.entries.front();
    entry.slots->used -= entry.slots_freed;
    completions[count++] = entry.completion;
  }
  return count;
}

int req_notify_cq(ibv_cq* handle, int solicited_only) {
  const Call call("ibv_req_notify_cq");
  auto& cq = *static_cast<Cq*>(handle);
  if (!call.accepts(cq)) return EINVAL;
  if (cq.has_ring) return call.misuse("the program has its ring");
  cq.armed = std::max(cq.armed, solicited_only ? Cq::Armed::for_solicited : Cq::Armed::for_any);
  return 0;
}

}  // namespace

void install_completion_operations(Context& context) {
  context.context.ops.poll_cq = poll_cq;
  context.context.ops.req_notify_cq = req_notify_cq;
}

void Cq::add(const Entry& entry, bool solicited) {
  if (overrun) return;
  if (entries.size() == static_cast<std::size_t>(cqe)) {
    overrun = true;
    state().violation("a CQ of " + std::to_string(cqe) + " entries overran");
    origin->raise({.element = {.cq = this}, .event_type = IBV_EVENT_CQ_ERR}, this);
    return;
  }
  entries.push_back(entry);
  if (watcher) watcher();
  const bool urgent = solicited || entry.completion.status != IBV_WC_SUCCESS;
  if (channel == nullptr || armed < (urgent ? Armed::for_solicited : Armed::for_any)) return;
  armed = Armed::no;
  notify();
}

void Cq::notify() {
  auto& notified = *static_cast<CompletionChannel*>(channel);
  notified.notifications.push_back(this);
  notified.signal.set(true);
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Call call("ibv_create_comp_channel");
  if (const int code = call.refusal(Context::of(context))) return no_object(code);
  auto& channel = state().make<CompletionChannel>("completion channel", Context::of(context));
  channel.context = context;
  channel.fd = channel.signal.fd();
  return &channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  const Call call("ibv_destroy_comp_channel");
  auto& closing = *static_cast<CompletionChannel*>(channel);
  if (const int code = call.destroy(closing)) return code;
  closing.signal.close();
  return 0;
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int) {
  const Call call("ibv_create_cq");
  Context& parent = Context::of(context);
  if (const int code = call.refusal(parent)) return no_object(code);
  if (cqe < 1 || cqe > parent.device().spec.max_cqe) return no_object(EINVAL);
  if (channel != nullptr && channel->context != context) {
    return no_object(call.misuse("the channel belongs to another context"));
  }
  auto& cq = state().make<Cq>("CQ", parent);
  static_cast<ibv_cq&>(cq) = {context, channel, cq_context, 0, cqe};
  if (channel != nullptr) cq.depend_on(*static_cast<CompletionChannel*>(channel));
  return &cq;
}

int ibv_destroy_cq(ibv_cq* cq) {
  const Call call("ibv_destroy_cq");
  if (const int code = call.destroy(*static_cast<Cq*>(cq))) return code;
  state().as_card([cq](auto& card) { card.forget(cq); });
  if (auto* channel = static_cast<CompletionChannel*>(cq->channel)) {
    std::erase(channel->notifications, cq);
    channel->signal.set(!channel->notifications.empty());
  }
  return 0;
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const Call call("ibv_get_cq_event");
  auto& source = *static_cast<CompletionChannel*>(channel);
  if (!call.accepts(source)) return cm_result(EBADF);
  if (source.notifications.empty()) {
    source.signal.refuse_read("ibv_get_cq_event");
    return -1;
  }
  Cq* notified = source.notifications.front();
  source.notifications.pop_front();
  source.signal.set(!source.notifications.empty());
  ++notified->unacknowledged_events;
  *cq = notified;
  *cq_context = notified->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) {
  const Call call("ibv_ack_cq_events");
  static_cast<Cq*>(cq)->unacknowledged_events -= static_cast<int>(nevents);
}

}  // extern "C"
}  // namespace ibrelay::model
