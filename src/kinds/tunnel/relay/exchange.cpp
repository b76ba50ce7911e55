#include "kinds/tunnel/relay/exchange.hpp"

namespace ibrelay::kinds::tunnel {

Exchange& Exchange::of(control::Route& route) {
  using Pointer = std::shared_ptr<Exchange>;
  if (route.kind_state.type() != typeid(Pointer)) route.kind_state = std::make_shared<Exchange>();
  return *std::any_cast<Pointer&>(route.kind_state);
}

void Exchange::on(HostLink& link, const wire::Message& message) {
  std::visit(
      [&](const auto& each) {
        const auto offer_to = [&](auto& table) {
          if constexpr (requires { table.on(link, each); }) {
            table.on(link, each);
            return 1;
          }
          return 0;
        };
        if (offer_to(pairs) + offer_to(flows) + offer_to(calls) == 0) {
          link.refuse("the host sent a message out of turn");
        }
      },
      message);
}

void Exchange::retire(HostLink& link) {
  pairs.retire(link);
  calls.retire(link);
}

void Exchange::forget(const HostLink& link) {
  pairs.forget(link);
  flows.forget(link);
  calls.forget(link);
}

}  // namespace ibrelay::kinds::tunnel
