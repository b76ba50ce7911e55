
#include "conversation.hpp"
#include "support/catch.hpp"

namespace ibrelay::protocols::testing::rping {
namespace {

Conversation connect() { return {*find("rping"), {.settings = {.staging_size = 65536}}, {}}; }

Message advert(const std::string& length = "00000040") {
  return hex("0102030405060708 0a0b0c0d" + length);
}

}  // namespace

TEST_CASE("rping pulls and pushes in turn") {
  Conversation rping = connect();
  for (const bool pull : {true, false, true, false}) {
    Exchange ping = rping.ask(advert("0000ffff"));
    CHECK(ping.regions == std::vector<Region>{{0x0102030405060708, 0x0a0b0c0d, 65535, pull}});
    CHECK(ping.forwarded == hex("00007f0000000000 5a5b5c5d 0000ffff"));
    CHECK(ping.request.zero_fill == !pull);
    REQUIRE(rping.answer(ping, advert()).empty());
    CHECK(ping.reply == advert());
    CHECK(ping.pushes == std::vector{pull ? 0U : 65535U});
  }
}

TEST_CASE("a bad rping message is a fault") {
  Conversation rping = connect();
  CHECK_THAT(rping.fault_of(advert("000040")), ContainsSubstring("not 16 bytes"));
  CHECK_THAT(rping.fault_of(advert("00000040 00")), ContainsSubstring("not 16 bytes"));
  CHECK_THAT(rping.fault_of(advert("00000000")), ContainsSubstring("1 to 65535"));
  CHECK_THAT(rping.fault_of(advert("00010000")), ContainsSubstring("1 to 65535"));

  Exchange ping;
  CHECK_THAT(rping.answer(ping, Message(16)), ContainsSubstring("server spoke out of turn"));
  ping = rping.ask(advert());
  CHECK_THAT(rping.fault_of(advert()), ContainsSubstring("client spoke out of turn"));
  CHECK_THAT(rping.answer(ping, Message(15)), ContainsSubstring("not 16 bytes"));
}

TEST_CASE("rping needs staging for its largest buffer") {
  CHECK(find("rping")->check({.staging_size = 65536}).empty());
  CHECK_THAT(find("rping")->check({.staging_size = 65535}), ContainsSubstring("at least 64KiB"));
}

}  // namespace ibrelay::protocols::testing::rping
