#include "kinds/tunnel/relay/tables.hpp"

namespace ibrelay::kinds::tunnel {

Tables& Tables::of(control::Route& route) {
  using Pointer = std::shared_ptr<Tables>;
  if (route.kind_state.type() != typeid(Pointer)) {
    const Pointer tables = std::make_shared<Tables>();
    if (route.inherited_at) tables->hosts.expect_replacements(*route.inherited_at);
    route.kind_state = tables;
  }
  return *std::any_cast<Pointer&>(route.kind_state);
}

void Tables::on(HostLink& link, const wire::Message& message) {
  std::visit(
      [&](const auto& each) {
        const auto offer_to = [&](auto& table) {
          if constexpr (requires { table.on(link, each); }) {
            table.on(link, each);
            return 1;
          }
          return 0;
        };
        if (offer_to(hosts) + offer_to(pairs) + offer_to(companions) + offer_to(flows) +
                offer_to(calls) ==
            0) {
          link.refuse("the host sent a message out of turn");
        }
      },
      message);
}

void Tables::retire(HostLink& link) {
  pairs.retire(link);
  hosts.retire(link);
}

void Tables::forget(const HostLink& link) {
  pairs.forget(link);
  flows.forget(link);
  calls.forget(link);
  hosts.forget(link);
}

}  // namespace ibrelay::kinds::tunnel
