
#include "conversation.hpp"
#include "support/catch.hpp"

namespace ibrelay::protocols::testing {

TEST_CASE("every protocol is found by its name, and accepts its own defaults") {
  REQUIRE(all().size() >= 3);
  for (const Protocol* protocol : all()) {
    CAPTURE(protocol->name);
    CHECK(find(protocol->name) == protocol);
    CHECK(protocol->default_port != 0);
    CHECK(protocol->check(protocol->defaults).empty());
  }
  CHECK(find("messages") == nullptr);
}

TEST_CASE("private data is recognised as one protocol's at most") {
  const auto recognised = [](const std::string& digits) {
    const Message padded = with(Message(56), 0, digits);
    std::string names;
    for (const Protocol* protocol : all()) {
      if (protocol->recognises != nullptr && protocol->recognises(padded)) names += protocol->name;
    }
    return names;
  };
  CHECK(recognised("0000 0000 2000 1f00") == "nvme-of");
  CHECK(recognised("0000 0300 8000 7f00 0100").empty());
  CHECK(recognised("0000 0000 2000 2000").empty());
  CHECK(recognised("f6ab0e18 01 01 03 03") == "nfs");
  CHECK(recognised("").empty());
  CHECK(recognised("0000 0000 0100 0000").empty());
  CHECK(recognised("0000 0000 2000 0500").empty());
  CHECK(recognised("0000 0000 2000 1f00 0000 01").empty());
  CHECK(recognised("f6ab0e18 02 01 03 03").empty());
  CHECK_FALSE(find("nfs")->recognises({}));
  CHECK_FALSE(find("nvme-of")->recognises({}));
}

}  // namespace ibrelay::protocols::testing
