#include "on_model.hpp"

#include "pair.hpp"
#include "support/catch.hpp"

namespace ibrelay::verbs_cases {
namespace {

model::Fabric* present_fabric = nullptr;
model::Device* present_device = nullptr;

}  // namespace

model::Fabric& fabric() { return *present_fabric; }
model::Device& model_device() { return *present_device; }

// Each case runs twice, with the errors of Soft-RoCE and with those of a card.
std::shared_ptr<void> set_up_device() {
  static std::uint64_t seed = 0;
  auto made = std::make_shared<model::Fabric>(++seed);
  made->quirks().soft_roce_errors = GENERATE(true, false);
  present_fabric = made.get();
  present_device = &made->add_device(made->add_host(), {.name = "model0"}, local_address());
  return made;
}

std::string local_address() { return "192.0.2.1"; }

Traits traits_of(ibv_context* /*context*/) {
  return {.soft_roce_errors = fabric().quirks().soft_roce_errors, .is_roce = true};
}

void pass_a_millisecond() { fabric().advance_to(fabric().now() + std::chrono::milliseconds(1)); }

}  // namespace ibrelay::verbs_cases
