#include <fmt/core.h>

#include "conversation.hpp"
#include "support/catch.hpp"

namespace ibrelay::protocols::testing::iser {
namespace {

using namespace std::string_literals;

constexpr std::size_t headers = 76;
constexpr std::uint32_t staging = 512 * 1024;

Address numeric(std::string_view host, std::uint16_t port) {
  return Address::from_numeric(host, port).value_or(Address());
}

Conversation connect(std::uint32_t depth = 4, const std::string& private_data = "80000000") {
  const auto mappings = std::make_shared<MappingTable>(
      std::vector<Mapping>{{numeric("198.51.100.2", 3260), numeric("0.0.0.0", 3260)},
                           {numeric("2001:db8:b::2", 3260), numeric("192.0.2.1", 3261)},
                           {numeric("198.51.100.3", 1), numeric("2001:db8:a:1:2:3:4:5", 13260)}});
  return {*find("iser"),
          {.settings = {.staging_size = staging, .max_queue_depth = depth},
           .dialled = numeric("192.0.2.1", 3260),
           .mappings = mappings},
          hex(private_data)};
}

std::string word(std::size_t value) { return fmt::format("{:08x}", value); }

/// `start` is the first bytes of the iSCSI header: the opcode, the flags, and a response's status.
Message pdu(const std::string& start, std::uint32_t tag, const std::string& data = "") {
  Message message = with(with(Message(headers), 0, "10"), 28, start);
  message = with(with(message, 32, word(data.size())), 44, word(tag));
  return with(message, headers, ascii(data));
}

Message numbered(const Message& request, std::uint32_t number) {
  return with(request, 52, word(number));
}

Message read(std::uint32_t tag, std::uint32_t length = 4096, const std::string& operation = "28") {
  const Message command = with(with(pdu("01c1", tag), 48, word(length)), 60, operation);
  return with(with(command, 0, "14"), 16, "0a0b0c0d 0102030405060708");
}

Message write(std::uint32_t tag, std::uint32_t length, std::size_t carried) {
  const Message command = with(pdu("01a1", tag, std::string(carried, 'x')), 48, word(length));
  return with(with(command, 60, "2a"), 0, "18000000 0a0b0c0d 0102030405060708");
}

Message done(std::uint32_t tag) { return pdu("21800000", tag); }
Message granting(const Message& reply, std::uint32_t highest) {
  return with(reply, 60, word(highest));
}
Message window_of(const Message& reply) { return part(reply, 60, 4); }

/// The text of a PDU, whose length must be what its header says, padded if it was edited.
std::string text_of(const Message& message) {
  const std::size_t length =
      std::to_integer<std::size_t>(message[34]) << 8 | std::to_integer<std::size_t>(message[35]);
  REQUIRE(headers + length <= message.size());
  REQUIRE(message.size() < headers + length + 4);
  return {reinterpret_cast<const char*>(message.data()) + headers, length};
}

void log_in(Conversation& session, const std::string& text, std::uint32_t number = 0) {
  Exchange login = session.ask(numbered(pdu("4387", 0, text), number));
  REQUIRE(session.answer(login, pdu("2387", 0)).empty());
}

/// What the initiator gets of this part of a response to SendTargets.
std::string discovered(Conversation& session, const std::string& text,
                       const std::string& flags = "80") {
  Exchange exchange = session.ask(pdu("0480", 1, "SendTargets=All\0"s));
  const std::string fault = session.answer(exchange, pdu("24" + flags, 1, text));
  return fault.empty() ? text_of(exchange.reply) : fault;
}

}  // namespace

TEST_CASE("only the relay invalidates an iSER initiator's keys, and only if it may") {
  for (const bool allowed : {true, false}) {
    const std::string flags = allowed ? "80000000" : "c0000000";
    Conversation session = connect(4, flags);
    CHECK(session.private_data == hex("c0000000"));
    Message accept = hex("c0000000");
    CHECK(session.opening.adapter->on_accept(accept) == nullptr);
    CHECK(accept == hex(flags));
    CHECK(session.ask(read(1)).regions.at(0).invalidate == allowed);
  }
}

TEST_CASE("an iSER peer must use virtual addresses") {
  for (const std::string private_data : {"", "80", "40000000"}) {
    CHECK_THAT(connect(4, private_data).opening.fault, ContainsSubstring("iSER initiator"));
    Message accept = hex(private_data);
    CHECK_THAT(connect().opening.adapter->on_accept(accept), ContainsSubstring("iSER target"));
  }
}

TEST_CASE("a SCSI read is staged, and pushed whole") {
  Conversation session = connect();
  CHECK(session.opening.shape.max_overtakes == 0U);
  Exchange exchange = session.ask(read(7));
  CHECK(exchange.regions == std::vector<Region>{{0x0102030405060708, 0x0a0b0c0d, 4096}});
  CHECK(exchange.forwarded == with(read(7), 16, "5a5b5c5d 00007f0000000000"));
  CHECK_FALSE(exchange.request.zero_fill);
  REQUIRE(session.answer(exchange, done(7)).empty());
  CHECK(exchange.pushes == std::vector{4096U});
  CHECK(exchange.request.io_stats.operation == Operation::read);
  CHECK(exchange.request.io_stats.bytes == 4096);
  CHECK_FALSE(exchange.request.io_stats.failed);

  CHECK(session.ask(read(8, 255, "12")).request.zero_fill);
}

TEST_CASE("a SCSI write is pulled but for what it carries") {
  Conversation session = connect();
  Exchange exchange = session.ask(write(7, 65536, 8192));
  CHECK(exchange.regions == std::vector<Region>{{0x0102030405060708, 0x0a0b0c0d, 57344, true}});
  CHECK(exchange.forwarded == with(write(7, 65536, 8192), 4, "5a5b5c5d 00007f0000000000"));
  REQUIRE(session.answer(exchange, done(7)).empty());
  CHECK(exchange.pushes == std::vector{0U});
  CHECK(exchange.request.io_stats.operation == Operation::write);
  CHECK(exchange.request.io_stats.bytes == 65536);

  const Exchange small = session.ask(write(8, 512, 512));
  CHECK(small.regions.empty());
  CHECK(small.forwarded == with(write(8, 512, 512), 0, with(Message(28), 0, "10")));
}

TEST_CASE("a SCSI response decides how much is pushed") {
  const auto pushed = [](const Message& reply, bool fails) {
    Conversation session = connect();
    Exchange exchange = session.ask(read(1));
    REQUIRE(session.answer(exchange, reply).empty());
    CHECK(exchange.request.io_stats.failed == fails);
    return exchange.pushes.at(0);
  };
  const auto sensing = [](const std::string& digits) {
    return with(pdu("21800002", 1, std::string(20, '\0')), headers, "0012" + digits);
  };
  CHECK(pushed(with(pdu("21820000", 1), 72, word(96)), false) == 4000);
  CHECK(pushed(with(pdu("21820000", 1), 72, word(5000)), false) == 0);
  CHECK(pushed(with(pdu("21840000", 1), 72, word(96)), false) == 4096);  // An overflow.
  CHECK(pushed(pdu("21800100", 1), true) == 0);                          // The target failed.
  CHECK(pushed(pdu("21800008", 1), true) == 0);                          // Busy.
  CHECK(pushed(pdu("21800002", 1), true) == 0);                          // No sense data.
  CHECK(pushed(sensing("700005"), true) == 0);                           // An illegal request.
  CHECK(pushed(sensing("720500"), true) == 0);
  CHECK(pushed(sensing("f00003"), true) == 4096);  // A bad block.
  CHECK(pushed(sensing("720305"), true) == 4096);
}

TEST_CASE("the iSCSI command window is never wider than max_queue_depth") {
  const std::uint32_t first = GENERATE(100U, 0xfffffffeU);
  Conversation session = connect(2);
  Exchange login = session.ask(numbered(pdu("4387", 0), first));
  REQUIRE(session.answer(login, granting(pdu("2387", 0), first + 63)).empty());
  CHECK(window_of(login.reply) == hex(word(first + 1)));

  Exchange one = session.ask(numbered(read(1), first));
  Exchange two = session.ask(numbered(read(2), first + 1));
  Message ping = granting(pdu("2080", 0xffffffff), first + 65);
  CHECK(session.opening.adapter->on_reply(ping).action == Reply::Action::forward);
  CHECK(window_of(ping) == hex(word(first + 1)));
  CHECK_THAT(session.fault_of(numbered(read(3), first + 2)), ContainsSubstring("command window"));

  REQUIRE(session.answer(two, granting(done(2), first + 65)).empty());
  CHECK(window_of(two.reply) == hex(word(first + 2)));
  // The target's own window holds where it is narrower.
  REQUIRE(session.answer(one, granting(done(1), first + 2)).empty());
  CHECK(window_of(one.reply) == hex(word(first + 2)));
}

TEST_CASE("an iSCSI ping is tracked only if it has a place in the window") {
  Conversation session = connect();
  CHECK(session.ask(pdu("4080", 5)).request.action == Request::Action::forward);
  Message pong = pdu("2080", 5);
  CHECK(session.opening.adapter->on_reply(pong).action == Reply::Action::forward);
  Exchange ping = session.ask(pdu("0080", 5));
  CHECK(ping.request.action == Request::Action::track);
  CHECK(session.answer(ping, pong).empty());
}

TEST_CASE("commands that an iSCSI target aborts are abandoned") {
  const auto abandoned = [](const std::string& function, const std::string& outcome = "00") {
    Conversation session = connect();
    session.ask(read(1));
    session.ask(read(2));
    session.ask(with(read(3), 36, "0001"));
    Exchange management = session.ask(with(pdu("42" + function, 9), 48, word(2)));
    session.ask(numbered(read(4), 3));
    REQUIRE(session.answer(management, granting(pdu("2280" + outcome, 9), 99)).empty());
    CHECK(window_of(management.reply) == hex(word(3 + session.abandoned.size())));
    std::ranges::sort(session.abandoned);
    return session.abandoned;
  };
  using Tags = std::vector<std::uint32_t>;
  CHECK(abandoned("81") == Tags{2});
  CHECK(abandoned("85") == Tags{1, 2});
  CHECK(abandoned("86") == Tags{1, 2, 3});
  CHECK(abandoned("83").empty());
  CHECK(abandoned("85", "ff").empty());
}

TEST_CASE("an iSCSI login settles on what the relay can carry") {
  const std::string offer =
      "MaxConnections=8\0ErrorRecoveryLevel=2\0ImmediateData=Yes\0"
      "TargetRecvDataSegmentLength=0x40000\0InitiatorRecvDataSegmentLength=512\0"
      "MaxRecvDataSegmentLength=Irrelevant\0"s;
  const std::string settled =
      "MaxConnections=1\0ErrorRecoveryLevel=0\0ImmediateData=Yes\0"
      "TargetRecvDataSegmentLength=8192\0InitiatorRecvDataSegmentLength=512\0"
      "MaxRecvDataSegmentLength=Irrelevant\0"s;
  Conversation session = connect();
  Exchange login = session.ask(pdu("4387", 0, offer + "InitialR2T=No\0"s));
  CHECK(text_of(login.forwarded) == settled + "InitialR2T=No\0"s);
  REQUIRE(session.answer(login, pdu("2387", 0, offer + "InitialR2T=No\0"s)).empty());
  CHECK(text_of(login.reply) == settled + "InitialR2T=Yes\0"s);

  const Message secret = pdu("4300", 0, "CHAP_N=user\0CHAP_R=0x0123=\0"s);
  CHECK(session.ask(secret).forwarded == secret);
}

TEST_CASE("an iSCSI login names the initiator and the target, once") {
  Conversation session = connect();
  log_in(session, "InitiatorName=iqn.host\0TargetName=iqn.disk\0SessionType=Normal\0"s);
  log_in(session, "MaxConnections=1\0"s);
  REQUIRE(session.identities.size() == 1);
  CHECK(session.identities[0].host == "iqn.host");
  CHECK(session.identities[0].subsystem == "iqn.disk");
  CHECK_FALSE(session.identities[0].is_discovery);
}

TEST_CASE("an iSCSI target's addresses lead through the relay") {
  Conversation session = connect();
  const auto led = [&](const std::string& portal) {
    return discovered(session, "TargetAddress=" + portal + '\0');
  };
  CHECK(led("198.51.100.2:3260,1") == "TargetAddress=192.0.2.1:3260,1\0"s);
  CHECK(led("198.51.100.2") == "TargetAddress=192.0.2.1:3260\0"s);
  CHECK(led("[2001:db8:b::2],7") == "TargetAddress=192.0.2.1:3261,7\0"s);
  CHECK(led("[2001:db8:b::2%eth0]:3260,7") == "TargetAddress=192.0.2.1:3261,7\0"s);
  CHECK(led("198.51.100.3:1,2") == "TargetAddress=[2001:db8:a:1:2:3:4:5]:13260,2\0"s);

  Exchange login = session.ask(pdu("4387", 0));
  const Message redirect = with(pdu("2300", 0, "TargetAddress=198.51.100.2,1\0"s), 64, "0101");
  REQUIRE(session.answer(login, redirect).empty());
  CHECK(text_of(login.reply) == "TargetAddress=192.0.2.1:3260,1\0"s);
  CHECK(session.warnings.empty());

  for (const std::string portal : {"198.51.100.2:9,1", "198.51.100.2:9,2", "array:3260", "[:"}) {
    CHECK(led(portal) == "TargetAddress=" + portal + '\0');
  }
  REQUIRE(session.warnings.size() == 2);
  CHECK_THAT(session.warnings[0], ContainsSubstring("198.51.100.2:9, which has no route"));
  CHECK_THAT(session.warnings[1], ContainsSubstring("not an IP address"));
}

TEST_CASE("an iSCSI address is rewritten wherever the PDUs divide it") {
  const std::string list = "TargetName=a\0TargetAddress=198.51.100.2:3260,1\0TargetName=b\0"s;
  for (std::size_t cut = 0; cut <= list.size(); ++cut) {
    Conversation session = connect();
    const std::string first = discovered(session, list.substr(0, cut), "40");
    CHECK(first + discovered(session, list.substr(cut)) ==
          "TargetName=a\0TargetAddress=192.0.2.1:3260,1\0TargetName=b\0"s);
  }
  Conversation session = connect();
  CHECK(discovered(session, std::string(8192, 'x'), "40").empty());
  CHECK_THAT(discovered(session, "x", "40"), ContainsSubstring("over 8KiB"));
}

TEST_CASE("iSCSI discovery leaves room for longer addresses") {
  const auto portals = [](std::size_t count) {
    std::string text;
    while (count-- != 0) text += "TargetAddress=198.51.100.3:1,1\0"s;
    return text;
  };
  Conversation session = connect();
  Exchange login =
      session.ask(pdu("4387", 0, "SessionType=Discovery\0MaxRecvDataSegmentLength=32768\0"s));
  CHECK(text_of(login.forwarded) == "SessionType=Discovery\0MaxRecvDataSegmentLength=5279\0"s);
  CHECK(discovered(session, portals(5279 / 31)).size() == std::size_t{5279} / 31 * 45);

  Conversation cramped = connect();
  log_in(cramped, "SessionType=Discovery\0MaxRecvDataSegmentLength=512\0"s);
  CHECK_THAT(discovered(cramped, portals(16)), ContainsSubstring("no longer fits"));
}

TEST_CASE("a bad iSER request is a fault") {
  const auto fault = [](const Message& request) { return connect().fault_of(request); };
  CHECK_THAT(fault({}), ContainsSubstring("not an iSER header"));
  CHECK_THAT(fault(part(read(1), 0, headers - 1)), ContainsSubstring("not an iSER header"));
  CHECK_THAT(fault(with(read(1), 0, "44")), ContainsSubstring("not an iSER header"));
  CHECK_THAT(fault(with(read(1), 32, "00000001")), ContainsSubstring("past the end"));
  CHECK_THAT(fault(with(read(1), 32, "01000000")), ContainsSubstring("past the end"));
  CHECK_THAT(fault(with(read(1), 0, "10")), ContainsSubstring("read names no memory"));
  CHECK_THAT(fault(with(write(1, 9, 8), 0, "10")), ContainsSubstring("write names no memory"));
  CHECK_THAT(fault(with(read(1), 29, "e1")), ContainsSubstring("both ways"));
  CHECK_THAT(fault(write(1, 8, 9)), ContainsSubstring("more data than it writes"));
  CHECK_THAT(fault(with(write(1, 9, 8), 29, "21")), ContainsSubstring("announces Data-Out"));
  CHECK_THAT(fault(pdu("0580", 1)), ContainsSubstring("sent Data-Out"));
  CHECK_THAT(fault(pdu("1080", 1)), ContainsSubstring("iSER does not use"));
  CHECK(fault(read(1, staging)).empty());
  CHECK_THAT(fault(read(1, staging + 1)), ContainsSubstring("more than staging_size"));

  const Conversation session = connect(1);
  for (std::uint32_t tag = 0; tag < session.opening.shape.max_requests; ++tag) {
    CHECK(session.fault_of(pdu("4281", tag)).empty());
  }
  CHECK_THAT(session.fault_of(pdu("4281", 99)), ContainsSubstring("command window"));
}

TEST_CASE("a bad iSER response is a fault") {
  const auto fault = [](const Message& reply) {
    Conversation session = connect();
    Exchange exchange = session.ask(read(1));
    return session.answer(exchange, reply);
  };
  CHECK_THAT(fault(part(done(1), 0, headers - 1)), ContainsSubstring("not an iSER header"));
  CHECK_THAT(fault(with(done(1), 32, "00000001")), ContainsSubstring("past the end"));
  CHECK_THAT(fault(pdu("2580", 1)), ContainsSubstring("iSER does not use"));
  CHECK_THAT(fault(pdu("3180", 1)), ContainsSubstring("iSER does not use"));
  CHECK_THAT(fault(pdu("2280", 1)), ContainsSubstring("another kind"));
}

TEST_CASE("iSER's hellos, events and rejections belong to no request") {
  const Conversation session = connect();
  CHECK(session.ask(with(Message(28), 0, "20")).request.action == Request::Action::forward);
  for (Message reply : {with(Message(28), 0, "30"), pdu("3280", ~0U), pdu("3f80", ~0U)}) {
    CHECK(session.opening.adapter->on_reply(reply).action == Reply::Action::forward);
  }
}

TEST_CASE("an iSER target is alive if it answers a login, unless with an error of its own") {
  const auto check_reply = [](Message answer) { return find("iser")->probe().check_reply(answer); };
  CHECK(check_reply(pdu("2387", 0)) == nullptr);
  CHECK(check_reply(with(pdu("2300", 0), 64, "0201")) == nullptr);
  CHECK_THAT(check_reply(with(pdu("2300", 0), 64, "0301")), ContainsSubstring("error of its own"));
  CHECK_THAT(check_reply(pdu("3f80", 0)), ContainsSubstring("no login response"));
  CHECK_THAT(check_reply(part(pdu("2387", 0), 0, headers - 1)),
             ContainsSubstring("no login response"));
}

TEST_CASE("iser's settings have limits") {
  const auto check = find("iser")->check;
  CHECK(check({.staging_size = staging, .max_queue_depth = 1024}).empty());
  CHECK_THAT(check({.staging_size = staging - 1, .max_queue_depth = 1}),
             ContainsSubstring("at least 512KiB"));
  CHECK_THAT(check({.staging_size = staging, .max_queue_depth = 1025}),
             ContainsSubstring("1 to 1024"));
}

}  // namespace ibrelay::protocols::testing::iser
