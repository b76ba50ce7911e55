#include "kinds/tunnel/loans.hpp"

#include <fmt/core.h>

namespace ibrelay::kinds::tunnel {
namespace {

/// Room for several messages keeps both fabrics busy. Long ones make do with less.
std::uint64_t ample_for(std::uint32_t length) {
  constexpr std::uint64_t ample_limit = 32 << 20;
  const std::uint64_t one = os::round_up(std::uint64_t{length}, os::page_size);
  return std::max(one, std::min(4 * one, ample_limit));
}

}  // namespace

void Loans::lend(datapath::TunnelCircuit& circuit, const Address& client,
                 datapath::WantsLoan wish) {
  reserve(circuit, client, wish, services_.timers.now() + ticket_.settings->close_timeout);
}

void Loans::reserve(datapath::TunnelCircuit& circuit, const Address& client,
                    datapath::WantsLoan wish, os::TimePoint deadline) {
  const auto reserve_bytes = [&](std::uint64_t bytes) {
    reservations_[wish.from] =
        services_.admission.reserve_more(ticket_.route, client, {bytes, 2 * bytes});
    return reservations_[wish.from] ? bytes : 0;
  };
  std::uint64_t size = reserve_bytes(ample_for(wish.length));
  if (size == 0) size = reserve_bytes(os::round_up(std::uint64_t{wish.length}, os::page_size));
  if (size == 0 && services_.timers.now() >= deadline) {
    return fail_({control::Reason::memory_limit,
                  fmt::format("no room for a message of {} bytes within close_timeout; raise "
                              "memory_limit and the memlock limit",
                              wish.length)});
  }
  if (size == 0) {
    return retries_[wish.from].after(std::chrono::milliseconds(50), [=, this, &circuit] {
      reserve(circuit, client, wish, deadline);
    });
  }

  // The helper takes its jobs in order, so the circuit is freed only after this one.
  const auto failure = std::make_shared<std::optional<Error>>();
  const auto allocate = [&circuit, wish, size, failure] {
    try {
      circuit.make_loan(wish.from, size);
    } catch (const Error& error) {
      *failure = error;
    }
  };
  services_.memory_helper.run(allocate, [this, &circuit, wish, failure] {
    if (stopped_) return;
    if (const std::optional<Error>& error = *failure) {
      return fail_({control::Reason::out_of_resources, error->what()});
    }
    circuit.lend(wish.from);
    if (!reminder_.is_set()) remind();
  });
}

void Loans::take_back(datapath::TunnelCircuit& circuit, datapath::Side from) {
  being_freed_.push_back(std::move(reservations_[from]));
  services_.memory_helper.run([&circuit, from] { circuit.free_loan(from); },
                              [this] { being_freed_.pop_front(); });
}

void Loans::remind() {
  reminder_.after(std::chrono::seconds(1), [this] {
    for (const datapath::Side from : datapath::both_sides) {
      if (reservations_[from]) owner_.order(datapath::Step::probe, from);
    }
    if (reservations_.client || reservations_.server) remind();
  });
}

void Loans::stop() {
  stopped_ = true;
  reminder_.cancel();
  for (const datapath::Side side : datapath::both_sides) retries_[side].cancel();
}

}  // namespace ibrelay::kinds::tunnel
