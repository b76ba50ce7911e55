// Thread domains, and the parent domains that put QPs in them.

#include "fabric/call.hpp"
#include "fabric/transport.hpp"

namespace ibrelay::model {
namespace {

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* /*attributes*/) {
  const Call call("ibv_alloc_td");
  if (const int code = call.refusal(Context::of(context))) return no_object(code);
  auto& domain = state().make<ThreadDomain>("thread domain", Context::of(context));
  domain.context = context;
  return &domain;
}

int dealloc_td(ibv_td* domain) {
  return Call("ibv_dealloc_td").destroy(*static_cast<ThreadDomain*>(domain));
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* attributes) {
  const Call call("ibv_alloc_parent_domain");
  auto& protection = *static_cast<Pd*>(attributes->pd);
  if (const int code = call.refusal(protection)) return no_object(code);
  auto& parent = state().make<Pd>("parent domain", protection);
  parent.context = context;
  parent.protection = &protection;
  parent.thread_domain = static_cast<ThreadDomain*>(attributes->td);
  parent.depend_on(*parent.thread_domain);
  return &parent;
}

}  // namespace

void install_thread_operations(Context& context) {
  context.alloc_td = alloc_td;
  context.dealloc_td = dealloc_td;
  context.alloc_parent_domain = alloc_parent_domain;
}

void Qp::note_poster() const {
  if (thread_domain == nullptr || model::state().card_depth != 0) return;
  const void* const earlier = std::exchange(thread_domain->poster, current_thread());
  if (earlier != nullptr && earlier != current_thread()) {
    model::state().violation("two threads post in one thread domain");
  }
}

}  // namespace ibrelay::model
