#include "control/ports/data_paths.hpp"

namespace ibrelay::control {

using queues::DataPath;

DataPaths::DataPaths(DataPath wanted, os::Timers& timers, log::Log& log)
    : wants_direct_(wanted == DataPath::mlx5), timers_(timers), log_(log), timer_(timers) {
  if (!wants_direct_) return;
  for (const std::string& device : device_names()) begin_test(device);
  is_starting_ = timer_.is_set();
}

DataPath DataPaths::choose(const std::string& device) {
  test_if_untested(device);
  return in_use(device);
}

void DataPaths::test_if_untested(const std::string& device) {
  if (!wants_direct_) return;
  const auto card = cards_.find(device);
  if (card == cards_.end() || card->second.had_no_port) begin_test(device);
}

DataPath DataPaths::in_use(const std::string& device) const {
  const auto card = cards_.find(device);
  return card != cards_.end() && card->second.has_passed ? DataPath::mlx5 : DataPath::verbs;
}

void DataPaths::on_port_up(const std::string& device) {
  if (wants_direct_ && !cards_[device].has_passed && !cards_[device].test) begin_test(device);
}

void DataPaths::begin_test(const std::string& device) {
  try {
    const std::string unsupported = mlx5::unsupported_reason(Context(device).get());
    if (!unsupported.empty()) return finish_test(device, unsupported);
    cards_[device] = {.test = std::make_unique<mlx5::SelfTest>(device)};
    timer_.after({}, [this] { advance_tests(); });
  } catch (const Error& error) {
    finish_test(device, std::string("its self-test could not start: ") + error.what());
    cards_[device].had_no_port = error.code() == ENETDOWN;
  }
}

void DataPaths::advance_tests() {
  for (auto& [device, card] : cards_) {
    if (!card.test) continue;
    if (const std::optional<std::string> failure = card.test->advance(timers_.now())) {
      finish_test(device, failure->empty() ? "" : "its self-test failed " + *failure);
    } else {
      timer_.after(mlx5::SelfTest::interval, [this] { advance_tests(); });
    }
  }
  is_starting_ &= timer_.is_set();
}

void DataPaths::finish_test(const std::string& device, const std::string& failure) {
  cards_[device] = {.has_passed = failure.empty()};
  if (failure.empty()) {
    log_.info("using the direct data path", {{"device", device}});
  } else {
    log_.warning("using verbs", {{"device", device}, {"detail", failure}});
  }
}

}  // namespace ibrelay::control
