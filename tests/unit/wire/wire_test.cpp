#include <set>
#include "kinds/tunnel/wire/descriptor.hpp"
#include "kinds/tunnel/wire/transcript.hpp"
#include "support/catch.hpp"

namespace ibrelay::wire {

TEST_CASE("a message decodes only at its own size") {
  std::array<std::byte, largest_message> bytes{};
  const std::size_t size = encode(QpClosed{7, 8, 9}, bytes);
  CHECK(std::get<QpClosed>(decode(std::span(bytes).first(size)).value_or(Ping())).completed == 8);
  for (const std::size_t wrong : {std::size_t{0}, size - 1, size + 1}) {
    CHECK_FALSE(decode(std::span(bytes).first(wrong)));
  }
  bytes[0] = std::byte{std::variant_size_v<Message>};
  CHECK_FALSE(decode(std::span(bytes).first(size)));
}

TEST_CASE("a peer's text stays text") { CHECK(Text("a\n\x1b[2J\xff").str() == "a??[2J?"); }

TEST_CASE("a proof serves for one key, one role, one connection and one welcome") {
  std::array<Transcript::End, 2> ends{{{{1}, {2}, 3}, {{4}, {5}, 6}}};
  std::vector<FarSubnet> subnets{{{{7}, 120}}};
  LinkInfo link_info{.name = {8}};
  Key key("0123456789abcdef");
  Prover prover = Prover::relay;
  const auto transcript = [&] {
    Transcript made(ends[0], ends[1]);
    for (const FarSubnet& subnet : subnets) made.add(subnet);
    made.add(link_info);
    return made;
  };
  link_info.proof = key.prove(prover, transcript().bytes());
  REQUIRE(key.is_proved_by(link_info.proof, prover, transcript().bytes()));

  Transcript::End& end = ends.at(GENERATE(0U, 1U));
  SECTION("another key") { key = Key("0123456789abcdeg"); }
  SECTION("the other role") { prover = Prover::host; }
  SECTION("another nonce") { ++end.nonce.back(); }
  SECTION("another GID") { ++end.gid.back(); }
  SECTION("another QP") { ++end.qp_number; }
  SECTION("another far subnet") { --subnets[0].subnet.prefix_bits; }
  SECTION("no far subnet") { subnets.clear(); }
  SECTION("another name") { ++link_info.name.back(); }
  SECTION("the other fabric") { link_info.tunnel.fabric = 1; }
  CHECK_FALSE(key.is_proved_by(link_info.proof, prover, transcript().bytes()));
}

TEST_CASE("a job's key depends on its name and on the relay's key, and derives no other") {
  const Key relays("0123456789abcdef");
  const Key job = relays.for_job("17");
  CHECK(job == relays.for_job("17"));
  for (const Key& other : {relays, relays.for_job("18"), Key("0123456789abcdeg").for_job("17")}) {
    CHECK(job.job() != other.job());
  }
  CHECK_THROWS_WITH(job.for_job("18"), ContainsSubstring("the key of job 17"));
  for (const std::string& name : {std::string(), std::string("two words"), std::string(65, 'x')}) {
    CHECK_THROWS_WITH(relays.for_job(name), ContainsSubstring("a job's name"));
  }
}

TEST_CASE("every real LID of either fabric has a virtual one of its own") {
  std::set<std::uint16_t> seen;
  std::size_t wrong = 0;
  for (const unsigned fabric : {0U, 1U}) {
    for (std::uint16_t lid = 1; lid < lids_per_fabric; ++lid) {
      const std::uint16_t shown = virtual_lid(fabric, lid);
      wrong += !seen.insert(shown).second || fabric_of(shown) != fabric || real_lid(shown) != lid ||
               (lid <= 0x4000 && may_be_real(shown));
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a descriptor must account for every byte that it moves") {
  struct {
    Descriptor header{.opcode = IBV_WR_RDMA_READ, .segment_count = 2, .length = 30};
    std::array<Segment, 2> segments{{{0, 10}, {0, 20}}};
  } whole;
  std::uint32_t size = sizeof(whole);
  REQUIRE(validate_descriptor(whole.header, size) == nullptr);
  SECTION("a longer transfer than its segments") { whole.header.length = 31; }
  SECTION("lengths that wrap around") { whole.segments = {{{0, UINT32_MAX}, {0, 31}}}; }
  SECTION("an empty segment") { whole.segments = {{{0, 0}, {0, 30}}}; }
  SECTION("segments beyond the message") { whole.header.segment_count = 3; }
  SECTION("an atomic that is not a word") { whole.header.opcode = IBV_WR_ATOMIC_CMP_AND_SWP; }
  SECTION("an unknown opcode") { whole.header.opcode = IBV_WR_SEND_WITH_INV; }
  SECTION("a read into the relay's own slot") {
    whole.header = {.opcode = IBV_WR_RDMA_READ, .length = 32};
  }
  SECTION("more payload than came") { whole.header = {.opcode = IBV_WR_SEND, .length = 33}; }
  SECTION("less than a header") { size = 0; }
  SECTION("a read that brings a payload") { size += 30; }
  SECTION("a gathered payload of another length") {
    whole.header.opcode = IBV_WR_SEND;
    REQUIRE(validate_descriptor(whole.header, size + 30) == nullptr);
    size += 29;
  }
  CHECK(validate_descriptor(whole.header, size) != nullptr);
}

TEST_CASE("a payload may follow two segments, but no more") {
  struct {
    Descriptor header{.opcode = IBV_WR_SEND};
    std::array<Segment, 3> segments{{{0, 10}, {0, 10}, {0, 10}}};
  } whole;
  const std::uint8_t count = GENERATE(as<std::uint8_t>(), 1, 2, 3);
  whole.header.segment_count = count;
  whole.header.length = 10U * count;
  const auto size = static_cast<std::uint32_t>(whole.header.size());
  CHECK(validate_descriptor(whole.header, size) == nullptr);
  CHECK((validate_descriptor(whole.header, size + whole.header.length) == nullptr) == (count <= 2));
}

}  // namespace ibrelay::wire
