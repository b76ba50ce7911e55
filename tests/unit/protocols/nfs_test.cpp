
#include "conversation.hpp"
#include "support/catch.hpp"

namespace ibrelay::protocols::testing::nfs {
namespace {

using Lengths = std::vector<std::uint32_t>;

constexpr const char* yes = "00000001";
constexpr const char* no = "00000000";

Conversation connect(const std::string& private_data = "") {
  return {*find("nfs"), {.settings = find("nfs")->defaults}, hex(private_data)};
}

std::string join(std::initializer_list<std::string> parts) {
  std::string whole;
  for (const std::string& digits : parts) whole += digits;
  return whole;
}

std::string repeat(const std::string& digits, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += digits;
  return whole;
}

/// An RDMA_MSG that asks for 128 credits, with the start of an RPC call.
Message call(std::initializer_list<std::string> lists) {
  return hex("0a0b0c0d 00000001 00000080 00000000" + join(lists) + "0a0b0c0d 00000000");
}

/// An RDMA_MSG that grants 8 credits, with the start of an RPC reply.
Message reply(std::initializer_list<std::string> lists) {
  return hex("0a0b0c0d 00000001 00000008 00000000" + join(lists) + "0a0b0c0d 00000001");
}

Message as_nomsg(Message message) {
  message.resize(message.size() - 8);
  return with(message, 12, yes);
}

}  // namespace

TEST_CASE("NFS private data loses remote invalidation and any size over 4 KiB") {
  const auto [sent, passed_on] = GENERATE(table<std::string, std::string>({
      {"f6ab0e18 01 01 3f 07 ffff", "f6ab0e18 01 00 03 03 ffff"},
      {"f6ab0e18 01 03 00 02", "f6ab0e18 01 02 00 02"},
      {"f6ab0e18 01 01 3f", "f6ab0e18 01 01 3f"},
      {"00000000 01 01 3f 3f", "00000000 01 01 3f 3f"},
      {"", ""},
  }));
  const Conversation nfs = connect(sent);
  CHECK(nfs.private_data == hex(passed_on));
  Message accept = hex(sent);
  CHECK(nfs.opening.adapter->on_accept(accept) == nullptr);
  CHECK(accept == hex(passed_on));
}

TEST_CASE("an NFS call without chunks passes unchanged, and its reply grants at most 32 credits") {
  Conversation nfs = connect();
  Exchange getattr = nfs.ask(call({no, no, no}));
  CHECK(getattr.request.action == Request::Action::track);
  CHECK(getattr.request.id == 0x0a0b0c0d);
  CHECK(getattr.regions.empty());
  CHECK(getattr.forwarded == call({no, no, no}));
  REQUIRE(nfs.answer(getattr, with(reply({no, no, no}), 8, "00000040")).empty());
  CHECK(getattr.reply == with(reply({no, no, no}), 8, "00000020"));
}

TEST_CASE("an NFS Read list is pulled") {
  Conversation nfs = connect();
  Exchange write = nfs.ask(call({yes, "00000098 000000a1 00001001 0a0b0c0d00001000",  //
                                 yes, "00000098 000000a2 00000003 0a0b0c0d00003000", no, no, no}));
  CHECK(write.regions == std::vector<Region>{{0x0a0b0c0d00001000, 0xa1, 0x1001, true},
                                             {0x0a0b0c0d00003000, 0xa2, 3, true}});
  CHECK(write.forwarded == call({yes, "00000098 5a5b5c5d 00001001 00007f0000000000",  //
                                 yes, "00000098 5a5b5c5d 00000003 00007f0000001040", no, no, no}));
  REQUIRE(nfs.answer(write, reply({no, no, no})).empty());
  CHECK(write.pushes == Lengths{0, 0});
  CHECK(write.reply == reply({no, no, no}));
}

TEST_CASE("an NFS Write chunk is pushed as far as the server filled it") {
  Conversation nfs = connect();
  Exchange read = nfs.ask(
      call({no, yes, "00000003", "000000a1 00001000 0000000000001000",
            "000000a2 00000801 0000000000003000", "000000a3 00000004 0000000000005000", no, no}));
  CHECK(read.forwarded ==
        call({no, yes, "00000003", "5a5b5c5d 00001000 00007f0000000000",
              "5a5b5c5d 00000801 00007f0000001000", "5a5b5c5d 00000004 00007f0000001840", no, no}));

  SECTION("the client gets its own keys and addresses back, whatever the server echoed") {
    REQUIRE(nfs.answer(read, reply({no, yes, "00000003", "5a5b5c5d 00001000 00007f0000000000",
                                    "deadbeef 00000005 1111111111111111",
                                    "5a5b5c5d 00000000 00007f0000001840", no, no}))
                .empty());
    CHECK(read.pushes == Lengths{0x1000, 5, 0});
    CHECK(read.reply == reply({no, yes, "00000003", "000000a1 00001000 0000000000001000",
                               "000000a2 00000005 0000000000003000",
                               "000000a3 00000000 0000000000005000", no, no}));
  }
  SECTION("an error pushes nothing") {
    REQUIRE(nfs.answer(read, hex("0a0b0c0d 00000001 00000040 00000004 00000002")).empty());
    CHECK(read.pushes == Lengths{0, 0, 0});
    CHECK(read.reply == hex("0a0b0c0d 00000001 00000020 00000004 00000002"));
  }
}

TEST_CASE("NFS segments find their regions past empty and omitted ones") {
  Conversation nfs = connect();
  Exchange all = nfs.ask(as_nomsg(call(
      {yes, "00000000 000000a0 00000040 0000000000000100", no,                                 //
       yes, "00000002 000000a1 00000040 0000000000000200 000000a2 00000040 0000000000000300",  //
       yes, "00000000",                                                                        //
       yes, "00000002 000000a3 00000000 0000000000000400 000000a4 00000040 0000000000000500", no,
       yes, "00000001 000000a5 00000040 0000000000000600"})));
  REQUIRE(all.regions.size() == 5);
  const auto echo = [](const char* first, const char* fourth, const char* fifth) {
    return as_nomsg(reply({no, yes, "00000001", first, yes, "00000000",                     //
                           yes, "00000002 000000a3 00000000 0000000000000400", fourth, no,  //
                           yes, "00000001", fifth}));
  };
  REQUIRE(nfs.answer(all, echo("5a5b5c5d 00000011 00007f0000000040",
                               "5a5b5c5d 00000022 00007f00000000c0",
                               "5a5b5c5d 00000033 00007f0000000100"))
              .empty());
  CHECK(all.pushes == Lengths{0, 0x11, 0, 0x22, 0x33});
  CHECK(all.reply == echo("000000a1 00000011 0000000000000200",
                          "000000a4 00000022 0000000000000500",
                          "000000a5 00000033 0000000000000600"));
}

TEST_CASE("an NFS call may have 64 segments") {
  Conversation nfs = connect();
  const std::string segments = repeat("000000a1 00000008 0000000000001000", 64);
  Exchange readdir = nfs.ask(call({no, no, yes, "00000040", segments}));
  REQUIRE(nfs.answer(readdir, as_nomsg(reply({no, no, yes, "00000040", segments}))).empty());
  CHECK(readdir.pushes == Lengths(64, 8));
}

TEST_CASE("NFS callbacks pass although their ids collide with a call's") {
  const Conversation nfs = connect();
  CHECK(nfs.ask(call({no, no, no})).request.action == Request::Action::track);
  Message callback = call({no, no, no});
  CHECK(nfs.opening.adapter->on_reply(callback).action == Reply::Action::forward);
  CHECK(callback == call({no, no, no}));
  for (const Message& answer :
       {reply({no, no, no}), hex("0a0b0c0d 00000001 00000040 00000004 00000002")}) {
    const Exchange exchange = nfs.ask(answer);
    CHECK(exchange.request.action == Request::Action::forward);
    CHECK(exchange.forwarded == answer);
  }
}

TEST_CASE("a malformed NFS call is a fault") {
  const Conversation nfs = connect();
  const std::string segment = "000000a1 00000008 0000000000001000";
  const auto fault = [&](std::initializer_list<std::string> lists) {
    return nfs.fault_of(call(lists));
  };
  CHECK_THAT(nfs.fault_of(with(call({no, no, no}), 4, "00000002")), ContainsSubstring("version"));
  CHECK_THAT(nfs.fault_of(with(call({no, no, no}), 12, "00000002")), ContainsSubstring("type"));
  CHECK_THAT(nfs.fault_of(as_nomsg(call({no, no, no}))), ContainsSubstring("no chunk"));
  CHECK_THAT(nfs.fault_of(part(call({no, no, no}), 0, 35)), ContainsSubstring("too short"));
  CHECK_THAT(fault({"00000002", no, no}), ContainsSubstring("neither 0 nor 1"));
  CHECK_THAT(fault({no, no, "01000000"}), ContainsSubstring("neither 0 nor 1"));
  CHECK_THAT(fault({yes, "00000002", segment, no, no, no}), ContainsSubstring("multiple of 4"));
  CHECK_THAT(fault({no, yes, "ffffffff", segment, no, no}), ContainsSubstring("past the end"));
  CHECK_THAT(fault({no, repeat("00000001 00000000", 8), no, no}),
             ContainsSubstring("7 Write chunks"));
  CHECK_THAT(fault({yes, no, segment, no, no, yes, "00000040", repeat(segment, 64)}),
             ContainsSubstring("64 segments"));

  const Message whole =
      as_nomsg(call({yes, no, segment, no, yes, yes, segment, no, yes, yes, segment}));
  CHECK(nfs.fault_of(whole).empty());
  for (std::size_t size = 0; size < whole.size(); ++size) {
    CAPTURE(size);
    CHECK_FALSE(nfs.fault_of(part(whole, 0, size)).empty());
  }
}

TEST_CASE("an NFS reply that claims more than was offered is a fault") {
  Conversation nfs = connect();
  const std::string full = "000000a1 00000008 0000000000001000";
  const std::string empty = "000000a2 00000000 0000000000002000";
  Exchange read = nfs.ask(call({no, yes, "00000002", full, empty, no, no}));
  const auto fault = [&](std::initializer_list<std::string> lists) {
    return nfs.answer(read, reply(lists));
  };
  CHECK(fault({no, yes, "00000002", full, empty, no, no}).empty());
  CHECK_THAT(fault({no, yes, yes, "000000a1 00000009 0000000000001000", no, no}),
             ContainsSubstring("more bytes"));
  CHECK_THAT(fault({no, yes, "00000002", full, full, no, no}), ContainsSubstring("more bytes"));
  CHECK_THAT(fault({no, yes, "00000003", full, empty, empty, no, no}),
             ContainsSubstring("did not offer"));
  CHECK_THAT(fault({no, yes, no, yes, yes, full, no, no}), ContainsSubstring("did not offer"));
  CHECK_THAT(fault({no, no, yes, yes, full}), ContainsSubstring("did not offer"));
  CHECK_THAT(fault({yes, no, full, no, no, no}), ContainsSubstring("Read chunk"));
  CHECK_THAT(fault({no, yes, "00000002", full}), ContainsSubstring("past the end"));
  CHECK_THAT(nfs.answer(read, Message(19)), ContainsSubstring("too short"));
}

TEST_CASE("NFS settings that cannot work are named") {
  const auto check = find("nfs")->check;
  constexpr std::uint64_t smallest = std::uint64_t{2112} * 1024;
  CHECK(check({.staging_size = smallest, .max_queue_depth = 1}).empty());
  CHECK_THAT(check({.staging_size = smallest - 1, .max_queue_depth = 1}),
             ContainsSubstring("2112KiB"));
  CHECK_THAT(check({.staging_size = smallest, .max_queue_depth = 0}),
             ContainsSubstring("1 to 1024"));
  CHECK_THAT(check({.staging_size = smallest, .max_queue_depth = 1025}),
             ContainsSubstring("1 to 1024"));
}

TEST_CASE("NFS calls are counted by kind, with the bytes of the file and not of the buffer") {
  const std::string handle = "00000005 0102030405000000";
  const std::string session =
      "00000000 00000001 00000003 00000035" + repeat(no, 8) + "00000016" + handle;
  const std::string session_done =
      "00000000 00000003 00000035" + repeat(no, 10) + "00000016 00000000";
  struct Case {
    std::string version_and_procedure;
    std::string arguments;
    std::string results;
    IoStats expected;
  };
  const Case cases[] = {
      {"00000003 00000006",
       handle,
       no + (yes + repeat(no, 21)) + "00000123",
       {Operation::read, false, 0x123}},
      {"00000003 00000007",
       handle + repeat(no, 2) + "00000456",
       no,
       {Operation::write, false, 0x456}},
      {"00000003 00000015", handle, "0000001c", {Operation::flush, true}},
      {"00000003 00000001", handle, no, {}},
      {"00000004 00000001",
       session + "00000019",
       no + session_done + "00000019 00000000 00000001 00000007",
       {Operation::read, false, 7}},
      {"00000004 00000001",
       session + "00000026" + repeat(no, 7) + "00100000",
       no,
       {Operation::write, false, 1 << 20}},
      {"00000004 00000001", session + "00000005", no, {Operation::flush}},
      {"00000004 00000001", session + "00000009", "00000046", {Operation::other, true}},
      {"00000004 00000001", "ffffffff", "", {}},
  };
  for (const auto& [procedure, arguments, results, expected] : cases) {
    CAPTURE(procedure, arguments);
    Conversation nfs = connect();
    const Message start = call({no, no, no});
    const std::string credentials = "00000001 00000004 01020304 00000000 00000000";
    Exchange exchange = nfs.ask(
        with(start, start.size(), join({"00000002 000186a3", procedure, credentials, arguments})));
    REQUIRE(nfs.answer(exchange, with(reply({no, no, no}), start.size(), repeat(no, 4) + results))
                .empty());
    CHECK(exchange.request.io_stats.operation == expected.operation);
    CHECK(exchange.request.io_stats.failed == expected.failed);
    CHECK(exchange.request.io_stats.bytes == expected.bytes);
  }
}

TEST_CASE("an NFS error is counted when the reply is in a chunk") {
  Conversation nfs = connect();
  const std::string chunk = "00000001 00000001 000000a1 00000020 0000000000001000";
  Exchange listing = nfs.ask(call({no, no, chunk}));
  listing.staged[0] = with(Message(32), 24, "0000000d");
  REQUIRE(nfs.answer(listing, as_nomsg(reply({no, no, chunk}))).empty());
  CHECK(listing.request.io_stats.failed);
}

}  // namespace ibrelay::protocols::testing::nfs
