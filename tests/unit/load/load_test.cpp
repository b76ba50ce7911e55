#include <optional>

#include "support/catch.hpp"
#include "tools/load/report.hpp"

namespace ibrelay::load {
namespace {

using namespace std::chrono_literals;
using Sizes = std::vector<std::uint64_t>;

std::optional<Fault> fault_in(std::span<const std::byte> message, const Plan& plan,
                              std::uint64_t number) {
  try {
    check_data(message, plan, number);
    return std::nullopt;
  } catch (const FaultError& found) {
    return found.fault();
  }
}

Result example_result(Quantity quantity, Path path, std::uint64_t messages,
                      std::chrono::nanoseconds round_trip) {
  Result result{.quantity = quantity,
                .size = 4096,
                .target = {path, Address::resolve("192.0.2.1", 7471).front()},
                .measurement = {.elapsed = 2s, .to_server = messages, .to_client = messages}};
  result.measurement.round_trips.record(round_trip);
  return result;
}

TEST_CASE("verifying notices a change to any byte") {
  const Plan plan{.size = GENERATE(9U, 16U, 67U), .seed = 5, .verify = true};
  std::vector<std::byte> message(plan.size);
  write_data(message, plan, 7);
  CHECK(fault_in(message, plan, 7) == std::nullopt);
  for (std::size_t index = header_size; index < message.size(); ++index) {
    message[index] ^= std::byte{0x10};
    CHECK(fault_in(message, plan, 7) == Fault::content);
    message[index] ^= std::byte{0x10};
  }
  CHECK(fault_in(message, {.size = plan.size, .seed = 6, .verify = true}, 7) == Fault::content);
  write_header(message, {Kind::data, 8});
  CHECK(fault_in(message, plan, 8) == Fault::content);
}

TEST_CASE("order and size are checked even without verifying") {
  const Plan plan{.size = 64};
  std::vector<std::byte> message(64);
  write_data(message, plan, 7);
  CHECK(fault_in(message, plan, 7) == std::nullopt);
  CHECK(fault_in(message, plan, 6) == Fault::order);
  CHECK(fault_in(std::span(message).first(63), plan, 7) == Fault::size);
  CHECK(fault_in(std::span(message).first(3), plan, 7) == Fault::size);
}

TEST_CASE("a hello carries the plan, and a strange one is refused") {
  std::vector<std::byte> message(hello_size);
  for (const Plan& plan :
       {Plan{.size = 99, .count = 3, .seed = 4, .to_server = true, .verify = true},
        Plan{.to_client = true, .ping_pong = true}, Plan{.varied = true, .atomics = true},
        Plan{.one_sided = true}}) {
    write_hello(message, plan);
    CHECK(read_hello(message) == plan);
  }
  CHECK_THROWS_AS(read_hello(std::span(message).first(hello_size - 1)), FaultError);
  message[1] = std::byte{2};
  CHECK_THROWS_WITH(read_hello(message), ContainsSubstring("same version"));
  for (const std::uint64_t size : {header_size - 1, max_message_size + 1}) {
    write_hello(message, {.size = size});
    CHECK_THROWS_AS(read_hello(message), FaultError);
  }
}

TEST_CASE("a percentile is never low, and is high by less than one part in 128") {
  const std::int64_t unit = GENERATE(as<std::int64_t>(), 1, 37, 1'000'003, 3'600'000'000);
  Histogram histogram;
  for (std::int64_t rank = 1000; rank > 0; --rank) histogram.record(rank * unit * 1ns);
  for (const unsigned per_mille : {1U, 255U, 256U, 500U, 990U, 999U}) {
    const std::int64_t exact = per_mille * unit;
    CHECK(histogram.quantile(per_mille).count() >= exact);
    CHECK(histogram.quantile(per_mille).count() <= exact + exact / 128);
  }
  CHECK(histogram.quantile(1000).count() == 1000 * unit);
}

TEST_CASE("sizes are lists and doubling ranges") {
  CHECK(parse_sizes("4k, 64 ,4096") == Sizes{64, 4096});
  CHECK(parse_sizes("256..1KiB,8") == Sizes{8, 256, 512, 1024});
  CHECK(parse_sizes("100..300") == Sizes{100, 200, 300});
  CHECK_THROWS_WITH(parse_sizes("1k..64"), ContainsSubstring("smaller size first"));
  CHECK_THROWS_WITH(parse_sizes("8..1G,9..1G,10..1G,11..1G"), ContainsSubstring("at most 100"));
  for (const char* text : {"", "64,", "7", "2G", "big", "64..", "-1"}) {
    CHECK_THROWS_WITH(parse_sizes(text), ContainsSubstring("1GiB"));
  }
}

TEST_CASE("a report sets the paths side by side") {
  const Sweep sweep{.targets = {{Path::direct}, {Path::relayed}}, .direction = Direction::both};
  Report report{{example_result(Quantity::throughput, Path::direct, 1'000'000, {}),
                 example_result(Quantity::throughput, Path::relayed, 750'000, {}),
                 example_result(Quantity::latency, Path::direct, 1, 2500ns),
                 example_result(Quantity::latency, Path::relayed, 1, 12us)}};
  CHECK(to_tables(sweep, report) ==
        "Throughput (direction both, window 64, 1 connection)\n"
        "  size  direct msg/s  Gb/s  relayed msg/s  Gb/s  relayed/direct\n"
        "  4KiB       1000000  32.8         750000  24.6            0.75\n"
        "\n"
        "Round trip in microseconds (1 connection)\n"
        "  size  direct p50   p99  p99.9  relayed p50   p99  p99.9  added p50\n"
        "  4KiB        2.50  2.50   2.50         12.0  12.0   12.0      +9.50\n");

  report.results = {report.results[0], report.results[3]};
  report.error = "\"why\"";
  std::string json = to_json(sweep, report);
  std::erase_if(json, [](char letter) { return letter == ' ' || letter == '\n'; });
  CHECK(json ==
        R"({"version":1,"settings":{"direction":"both","connections":1,"window":64,)"
        R"("duration_seconds":2.0,"count":null,"verify":false,"sleep":false},"results":[)"
        R"({"measure":"throughput","size":4096,"path":"direct","address":"192.0.2.1:7471",)"
        R"("seconds":2.0,"messages_to_server":1000000,"messages_to_client":1000000,)"
        R"("messages_per_second":1000000.0,"gigabits_per_second":32.768},)"
        R"({"measure":"latency","size":4096,"path":"relayed","address":"192.0.2.1:7471",)"
        R"("seconds":2.0,"messages_to_server":1,"messages_to_client":1,)"
        R"("round_trip_us":{"p50":12.0,"p99":12.0,"p99_9":12.0,"max":12.0}}],"error":"\"why\""})");
}

}  // namespace
}  // namespace ibrelay::load
