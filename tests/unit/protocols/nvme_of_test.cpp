#include <fmt/core.h>

#include "conversation.hpp"
#include "protocols/wire.hpp"
#include "support/catch.hpp"

namespace ibrelay::protocols::testing::nvme_of {
namespace {

using Lengths = std::vector<std::uint32_t>;

const Protocol& nvme() { return *find("nvme-of"); }

Address at(std::string_view host, std::uint16_t port) {
  return Address::from_numeric(host, port).value_or(Address());
}

Settings limits() {
  Settings settings = nvme().defaults;
  settings.max_io_size = 128 * 1024;
  settings.spare_io_queues = 0;
  return settings;
}

Conversation connect(const std::string& private_data, std::vector<Mapping> mappings = {}) {
  return {nvme(),
          {limits(), at("192.0.2.1", 4420), std::make_shared<MappingTable>(std::move(mappings))},
          with(Message(56), 0, private_data)};
}

Conversation admin_queue(std::vector<Mapping> mappings = {}) {
  return connect("0000 0000 2000 1f00", std::move(mappings));
}

Conversation io_queue() { return connect("0000 0100 4000 3f00 0700"); }

std::string little(std::size_t value, int width) {
  std::string digits;
  for (int i = 0; i < width; ++i) digits += fmt::format("{:02x}", value >> (8 * i) & 0xff);
  return digits;
}

/// With id 0x1234 and a keyed descriptor.
Message command(const std::string& opcode, std::size_t length, const std::string& type = "4f") {
  return with(with(Message(64), 0, opcode + "40 3412"), 24,
              "0807060504030201" + little(length, 3) + "0d0c0b0a" + type);
}

Message completion(const std::string& result = "", const std::string& status = "0100") {
  return with(with(Message(8), 0, result), 8, "0500 0100 3412" + status);
}

Message fabrics(const std::string& type, std::size_t length) {
  return with(command("7f", length), 4, type);
}

Message identify() { return with(command("06", 4096), 40, "01"); }

Message read_log(std::size_t offset, std::size_t length) {
  return with(command("02", length), 40,
              "70 00" + little(length / 4 - 1, 4) + "0000" + little(offset, 8));
}

/// What the host gets for an admin command that moves no data.
Message result_of(const Message& request, const std::string& result) {
  Conversation admin = admin_queue();
  Exchange exchange = admin.ask(request);
  REQUIRE(admin.answer(exchange, completion(result)).empty());
  return exchange.reply;
}

/// What the host gets when the target writes `data`.
Message data_of(Conversation& admin, const Message& request, const Message& data) {
  Exchange exchange = admin.ask(request);
  REQUIRE(exchange.staged.at(0).size() == data.size());
  exchange.staged[0] = data;
  REQUIRE(admin.answer(exchange, completion()).empty());
  return part(exchange.staged[0], 0, exchange.pushes[0]);
}

/// `start` is the transport, family, subtype, requirements, port id, controller and admin depth.
Message entry(std::string_view host, std::string_view port,
              const std::string& start = "01 01 02 00 0100 ffff 2000") {
  const Message named = with(with(Message(1024), 0, start), 256, ascii("nqn.2014-08.org.example"));
  return with(with(named, 32, ascii(port)), 512, ascii(host));
}

Message log_of(std::initializer_list<Message> entries) {
  // A generation count of 1 puts in the header's first byte what marks an entry as RDMA.
  Message log = with(Message(1024), 0, little(1, 8) + little(entries.size(), 8));
  for (const Message& next : entries) log = with(log, log.size(), next);
  return log;
}

Conversation guarded_admin_queue(Access access, std::vector<std::string> subsystems = {}) {
  return {nvme(),
          {limits(), at("192.0.2.1", 4420),
           std::make_shared<MappingTable>(
               std::vector{Mapping{at("198.51.100.2", 4420), at("192.0.2.1", 4420)}}),
           std::move(access), std::move(subsystems)},
          with(Message(56), 0, "0000 0000 2000 1f00")};
}

Message connect_data(std::string_view host, std::string_view subsystem) {
  return with(with(Message(1024), 256, ascii(subsystem)), 512, ascii(host));
}

Message entry_for(std::string_view subsystem, std::string_view host) {
  return with(with(entry(host, "4420"), 256, Message(256)), 256, ascii(subsystem));
}

/// What the host gets from a target with this log, which must never be asked for more than it has.
Message read_through(Conversation& admin, std::size_t offset, std::size_t length,
                     const Message& log) {
  Exchange exchange = admin.ask(read_log(offset, length));
  for (Message asked = exchange.forwarded; !asked.empty();
       asked = admin.follow_up(exchange, completion())) {
    const std::size_t size = LittleEndian<std::uint32_t, 3>{32}.get(asked);
    REQUIRE(size <= log.size());
    REQUIRE(part(asked, 40, 16) == part(read_log(0, size), 40, 16));
    REQUIRE(part(asked, 35, 4) == hex("5d5c5b5a"));
    exchange.staged[0] = with(exchange.staged[0], 0, part(log, 0, size));
  }
  REQUIRE(admin.answer(exchange, completion()).empty());
  return part(exchange.staged[0], 0, exchange.pushes[0]);
}

}  // namespace

TEST_CASE("an NVMe admin queue leads, and I/O queues follow within what was reserved") {
  const Demand demand = nvme().demand(limits());
  CHECK(demand.followers == 4);

  const Conversation admin = admin_queue();
  CHECK(admin.private_data == with(Message(56), 0, "0000 0000 2000 1f00"));
  CHECK_FALSE(admin.opening.follower);
  CHECK(admin.opening.shape.max_requests == 32);
  CHECK(admin.opening.shape.staging_size == demand.first.staging_size);

  const Conversation io = connect("0000 0400 4000 3f00 0700");
  CHECK(io.opening.follower);
  CHECK(io.opening.group == 7U);
  CHECK(io.opening.shape.max_requests == 64);
  CHECK(io.opening.shape.request_slots == demand.follower.request_slots);

  const Conversation shallow_and_old = connect("0000 0100 1000 0f00");
  CHECK_FALSE(shallow_and_old.opening.group.has_value());
  CHECK(shallow_and_old.opening.shape.max_requests == 16);
}

TEST_CASE("the buffers of 500 NVMe hosts take under 5 GiB by default") {
  const auto bytes = [](const Shape& shape) {
    return shape.staging_size + std::uint64_t{shape.request_slots} * shape.request_size +
           std::uint64_t{shape.reply_slots} * shape.reply_size;
  };
  const Demand demand = nvme().demand(limits());
  CHECK(500 * (bytes(demand.first) + demand.followers * bytes(demand.follower)) < 5ULL << 30);
}

TEST_CASE("a bad NVMe connect request is rejected with the status that a target would give") {
  const auto [private_data, status, reason] = GENERATE(table<const char*, int, const char*>({
      {"0100 0000 2000 1f00", 2, "not that of an NVMe host"},
      {"", 4, "not that of an NVMe host"},
      {"0000 0000 2100 2000", 4, "over 32 deep"},
      {"0000 0500 4000 3f00", 3, "max_io_queues"},
      {"0000 0100 4100 4000", 4, "max_queue_depth"},
      {"0000 0100 0000 ffff", 4, "max_queue_depth"},
  }));
  const Conversation host = connect(private_data);
  REQUIRE(host.opening.adapter == nullptr);
  CHECK(host.opening.rejection == hex(fmt::format("0000 {:02x}00", status)));
  CHECK_THAT(host.opening.fault, ContainsSubstring(reason));
}

TEST_CASE("NVMe private data must be long enough, both ways") {
  CHECK(Conversation(nvme(), {}, Message(31)).opening.rejection == hex("0000 0100"));
  CHECK(Message(nvme().reject_data.begin(), nvme().reject_data.end()) == hex("0000 0600"));
  const auto accepts = [](Message private_data) {
    return io_queue().opening.adapter->on_accept(private_data) == nullptr;
  };
  CHECK(accepts(with(Message(32), 0, "0000 4000")));
  CHECK_FALSE(accepts(Message(31)));
  CHECK_FALSE(accepts(with(Message(32), 0, "0100")));
}

TEST_CASE("an NVMe command names the staged copy, and never asks for invalidation") {
  const auto [request, pull] = GENERATE(table<Message, bool>({
      {command("01", 0x20000), true},
      {command("02", 0x20000), false},
      {command("02", 0x20000, "40"), false},
      {fabrics("05", 0x20000), true},
      {fabrics("06", 0x20000), false},
  }));
  Conversation io = io_queue();
  Exchange exchange = io.ask(request);
  CHECK(exchange.request.id == 0x1234);
  CHECK(exchange.regions == std::vector<Region>{{0x0102030405060708, 0x0a0b0c0d, 0x20000, pull}});
  CHECK(exchange.forwarded == with(request, 24, "00000000007f0000 000002 5d5c5b5a 40"));

  // The phase and "more" bits do not mean failure.
  REQUIRE(io.answer(exchange, completion("aabb", "0140")).empty());
  CHECK(exchange.reply == completion("aabb", "0140"));
  CHECK(exchange.pushes == Lengths{pull ? 0U : 0x20000U});
  for (const char* failure : {"0200", "0081", "0002", "0008"}) {
    REQUIRE(io.answer(exchange, completion("", failure)).empty());
    CHECK(exchange.pushes == Lengths{0});
  }
}

TEST_CASE("an NVMe command without keyed data needs no staging") {
  const Conversation io = io_queue();
  const Message inline_write =
      with(with(command("01", 0), 24, "0000000000000000 00100000 000000 01"), 64, Message(4096));
  for (const Message& request : {command("00", 0, "40"), command("03", 0, "40"), inline_write}) {
    const Exchange exchange = io.ask(request);
    CHECK(exchange.request.action == Request::Action::track);
    CHECK(exchange.regions.empty());
    CHECK(exchange.forwarded == request);
  }
  CHECK(io.ask(command("00", 0, "4f")).forwarded == command("00", 0, "40"));
}

TEST_CASE("fused NVMe commands travel as a pair") {
  const Conversation io = io_queue();
  const Message compare = with(command("05", 512), 1, "41");
  CHECK(io.ask(compare).request.fused_with_next);
  CHECK_FALSE(io.ask(with(command("01", 512), 1, "42")).request.fused_with_next);
  CHECK(io.ask(compare).request.fused_with_next);
  CHECK_THAT(io.fault_of(compare), ContainsSubstring("fused"));
}

TEST_CASE("a malformed or oversized NVMe message is a fault") {
  Conversation io = io_queue();
  const auto inline_write = [](const std::string& offset_and_length) {
    return with(with(command("01", 0, "01"), 24, offset_and_length), 64, Message(16));
  };
  CHECK_THAT(io.fault_of(Message(63)), ContainsSubstring("under 64 bytes"));
  CHECK_THAT(io.fault_of(command("01", 512, "31")), ContainsSubstring("neither keyed nor inline"));
  CHECK_THAT(io.fault_of(command("01", 512, "00")), ContainsSubstring("neither keyed nor inline"));
  CHECK_THAT(io.fault_of(command("03", 512)), ContainsSubstring("both ways"));
  CHECK(io.fault_of(command("02", 0x20800)).empty());
  CHECK_THAT(io.fault_of(command("02", 0x20801)), ContainsSubstring("max_io_size"));
  CHECK_THAT(admin_queue().fault_of(command("02", 0x20001)), ContainsSubstring("max_io_size"));
  CHECK(io.fault_of(inline_write("0800000000000000 08000000")).empty());
  CHECK_THAT(io.fault_of(inline_write("0800000000000000 09000000")),
             ContainsSubstring("past the end"));
  CHECK_THAT(io.fault_of(inline_write("ffffffffffffffff 02000000")),
             ContainsSubstring("past the end"));

  Exchange read = io.ask(command("02", 512));
  CHECK_THAT(io.answer(read, Message(15)), ContainsSubstring("not 16 bytes"));
  CHECK_THAT(io.answer(read, Message(17)), ContainsSubstring("not 16 bytes"));
}

TEST_CASE("an admin command that the adapter could not patch is a fault") {
  const Conversation admin = admin_queue();
  CHECK_THAT(admin.fault_of(with(identify(), 32, "ff0f00")), ContainsSubstring("4096 bytes"));
  CHECK_THAT(admin.fault_of(with(identify(), 32, "000000")), ContainsSubstring("4096 bytes"));
  CHECK_THAT(admin.fault_of(read_log(1026, 1024)), ContainsSubstring("multiple of 4"));
  CHECK_THAT(admin.fault_of(with(read_log(0, 1024), 58, "80")), ContainsSubstring("multiple of 4"));
  CHECK_THAT(admin.fault_of(with(read_log(0, 1024), 42, "fe00")),
             ContainsSubstring("as its buffer"));
  CHECK_THAT(admin.fault_of(with(with(read_log(0, 4), 32, "000000"), 42, "ffffffff")),
             ContainsSubstring("as its buffer"));
}

TEST_CASE("an NVMe controller's queues are lowered, never raised") {
  const Message capabilities = with(fabrics("04", 0), 40, "01");
  CHECK(result_of(capabilities, "ff03010f20000000") == completion("3f00010f20000000"));
  CHECK(result_of(capabilities, "0f00010f20000000") == completion("0f00010f20000000"));
  const Message version = with(fabrics("04", 0), 44, "08");
  CHECK(result_of(version, "00030100") == completion("00030100"));

  for (const char* opcode : {"09", "0a"}) {
    CHECK(result_of(with(command(opcode, 0), 40, "07"), "7f00 0001") == completion("0300 0300"));
    CHECK(result_of(with(command(opcode, 0), 40, "07"), "0100 7f00") == completion("0100 0300"));
    CHECK(result_of(with(command(opcode, 0), 40, "0f"), "8813") == completion("8813"));
  }
  CHECK(result_of(with(command("0a", 0), 40, "07 03"), "0500") == completion("0500"));
}

TEST_CASE("an NVMe controller's identity is lowered, never raised") {
  const auto identity = [](const char* transfer, const char* commands, const char* capsule,
                           const char* descriptors) {
    const Message filler(4096, std::byte{0x55});
    return with(with(with(with(filler, 77, transfer), 514, commands), 1792, capsule), 1803,
                descriptors);
  };
  Conversation admin = admin_queue();
  const Message limit = identity("05", "4000", "04010000", "01");
  const Message large = identity("08", "0004", "04040000", "10");
  const Message small = identity("03", "1000", "04000000", "01");
  CHECK(data_of(admin, identify(), large) == limit);
  CHECK(data_of(admin, identify(), identity("00", "0004", "00000100", "00")) == limit);
  CHECK(data_of(admin, identify(), small) == small);
  CHECK(data_of(admin, with(identify(), 40, "00"), large) == large);
  CHECK(admin.follower_releases == 0);

  Conversation io = io_queue();
  CHECK(data_of(io, identify(), large) == large);

  Exchange capabilities = admin.ask(fabrics("04", 0));
  REQUIRE(admin.answer(capabilities, completion("ff03010f2000 44 00")).empty());
  CHECK(data_of(admin, identify(), large) == with(limit, 77, "01"));
  REQUIRE(admin.answer(capabilities, completion("ff03010f2000 55 00")).empty());
  Exchange huge_pages = admin.ask(identify());
  CHECK_THAT(admin.answer(huge_pages, completion()), ContainsSubstring("max_io_size"));
}

TEST_CASE("Connect names the group, and a discovery controller gives its reservation back") {
  Conversation rejected_host = admin_queue();
  Exchange refused = rejected_host.ask(fabrics("01", 1024));
  REQUIRE(rejected_host.answer(refused, completion("2a00", "0483")).empty());
  CHECK(rejected_host.group_ids.empty());

  Conversation admin = admin_queue();
  const bool well_known = GENERATE(true, false);
  Exchange connect = admin.ask(fabrics("01", 1024));
  connect.staged[0] = with(Message(1024), 256,
                           ascii(well_known ? "nqn.2014-08.org.nvmexpress.discovery"
                                            : "nqn.2014-08.org.nvmexpress.discovery2"));
  CHECK(admin.inspect(connect).empty());
  REQUIRE(admin.answer(connect, completion("0701 0200")).empty());
  CHECK(admin.group_ids == Lengths{0x0107});
  CHECK(admin.follower_releases == (well_known ? 1 : 0));
  data_of(admin, identify(), with(Message(4096), 111, "02"));
  CHECK(admin.follower_releases == 1);
}

TEST_CASE("each discovery entry leads to the route that reaches it") {
  Conversation admin = admin_queue({
      {at("198.51.100.200", 4420), at("192.0.2.1", 4420)},
      {at("198.51.100.200", 4421), at("192.0.2.77", 1)},
      {at("198.51.100.200", 4421), at("192.0.2.1", 80)},
      {at("198.51.100.3", 4420), at("0.0.0.0", 4430)},
      {at("198.51.100.4", 4420), at("2001:db8::1", 4440)},
      {at("2001:db8:b::2", 4420), at("192.0.2.9", 4450)},
  });
  const std::string ipv6 = "01 02 02 00 0100 ffff 2000";
  const std::string referral = "01 01 01 00 0200 ffff";
  const Message tcp = entry("198.51.100.200", "4420", "03 01");
  const Message targets = log_of({
      entry("198.51.100.200", "4420"),
      entry("198.51.100.200    ", "4421    "),
      entry("198.51.100.3", "", referral + "8000"),
      entry("198.51.100.4", "4420"),
      entry("2001:DB8:B:0::2%ib0", "4420", ipv6),
      tcp,
      Message(1024),
  });
  const Message relays = log_of({
      entry("192.0.2.1", "4420"),
      entry("192.0.2.1", "80"),
      entry("192.0.2.1", "4430", referral + "2000"),
      entry("2001:db8::1", "4440", ipv6),
      entry("192.0.2.9", "4450"),
      tcp,
      Message(1024),
  });
  CHECK(data_of(admin, read_log(0, targets.size()), targets) == relays);
  CHECK(admin.warnings.empty());
}

TEST_CASE("any part of the discovery log reads as that part of the rewritten whole") {
  Conversation admin = admin_queue({{at("198.51.100.200", 4420), at("192.0.2.1", 80)}});
  const Message targets = log_of({entry("198.51.100.200", "4420"), entry("198.51.100.200", "")});
  const Message relays = log_of({entry("192.0.2.1", "80"), entry("192.0.2.1", "80")});
  const std::size_t start = GENERATE(0U, 8U, 1020U, 1024U, 1060U, 1540U, 2048U);
  for (const std::size_t end : {20U, 1024U, 1028U, 1060U, 1544U, 2048U, 2564U, 3072U}) {
    if (end <= start) continue;
    CAPTURE(start, end);
    const std::size_t wide_start = start / 1024 * 1024;
    const std::size_t wide_length = (end + 1023) / 1024 * 1024 - wide_start;
    // The host also asks for extended entries, and to retain the event.
    const Message request = with(read_log(start, end - start), 41, "81");
    CHECK(admin.ask(request).forwarded ==
          with(with(read_log(wide_start, wide_length), 41, "80"), 24,
               "00000000007f0000" + little(wide_length, 3) + "5d5c5b5a 40"));
    CHECK(data_of(admin, request, part(targets, wide_start, wide_length)) ==
          part(relays, start, end - start));
  }
}

TEST_CASE("staging is cleared for every command but a Read, which is sure to fill it") {
  CHECK_FALSE(io_queue().ask(command("02", 4096)).request.zero_fill);
  // Reservation Report, Zone Management Receive, and a vendor's own.
  for (const char* opcode : {"0e", "7a", "82"}) {
    CHECK(io_queue().ask(command(opcode, 4096)).request.zero_fill);
  }
  CHECK(admin_queue().ask(command("02", 4096)).request.zero_fill);
  CHECK(admin_queue().ask(identify()).request.zero_fill);
}

TEST_CASE("the largest discovery read fits the admin queue's staging, and may fail") {
  Conversation admin = admin_queue();
  Exchange read = admin.ask(read_log(1020, 0x20000));
  REQUIRE(read.staged.size() == 1);
  CHECK(read.request.zero_fill);
  REQUIRE(admin.answer(read, completion("", "0480")).empty());
  CHECK(read.pushes == Lengths{0});
}

TEST_CASE("a discovery entry without a route stays, and is reported once") {
  Conversation admin = admin_queue({{at("198.51.100.2", 4420), at("192.0.2.1", 4420)}});
  const Message log = log_of({entry("198.51.100.2", "4421"), entry("198.51.100.2", "4421"),
                              entry(std::string(256, 'x'), "4420"), entry("198.51.100.2", "69956"),
                              entry("198.51.100.2", "4420x")});
  CHECK(data_of(admin, read_log(0, log.size()), log) == log);
  REQUIRE(admin.warnings.size() == 2);
  CHECK_THAT(admin.warnings[0], ContainsSubstring("198.51.100.2:4421, which has no route"));
  CHECK_THAT(admin.warnings[1], ContainsSubstring("not IP"));

  for (int port = 1; port <= 20; ++port) {
    data_of(admin, read_log(1024, 1024), entry("198.51.100.9", std::to_string(port)));
  }
  CHECK(admin.warnings.size() == 16);
}

TEST_CASE("only an admin queue's keep-alives and event requests are background work") {
  for (const char* opcode : {"18", "0c"}) {
    CHECK(admin_queue().ask(command(opcode, 0)).request.background);
    CHECK_FALSE(io_queue().ask(command(opcode, 0)).request.background);
  }
  CHECK_FALSE(admin_queue().ask(identify()).request.background);
}

TEST_CASE("an NVMe command's descriptor says whether its key is to be invalidated") {
  CHECK(io_queue().ask(command("02", 512, "4f")).regions.at(0).invalidate);
  CHECK_FALSE(io_queue().ask(command("02", 512, "40")).regions.at(0).invalidate);
}

TEST_CASE("the log says when max_io_queues, and not the target, denies a host its queues") {
  const auto warnings = [](const char* wanted, const char* granted) {
    Conversation admin = admin_queue();
    Exchange exchange = admin.ask(with(with(command("09", 0), 40, "07"), 44, wanted));
    REQUIRE(admin.answer(exchange, completion(granted)).empty());
    return admin.route_warnings;
  };
  CHECK_THAT(warnings("0400 0400", "7f00 7f00").at(0), ContainsSubstring("raise max_io_queues"));
  CHECK(warnings("0300 0300", "7f00 7f00").empty());
  CHECK(warnings("ff03 ff03", "0300 0300").empty());
}

TEST_CASE("by default a host gets the queues that it and the target agree on, if there is room") {
  const auto [room, wanted, offered, granted, kept] =
      GENERATE(table<std::uint32_t, const char*, const char*, const char*, int>({
          {124, "7f00 7f00", "7f00 7f00", "7f00 7f00", -1},
          {124, "0f00 0f00", "7f00 7f00", "0f00 0f00", 12},
          {124, "7f00 7f00", "0700 0700", "0700 0700", 4},
          {124, "0100 0100", "7f00 7f00", "0300 0300", 0},
          {2, "7f00 7f00", "7f00 7f00", "0500 0500", -1},
      }));
  Conversation admin(nvme(), {.settings = nvme().defaults},
                     with(Message(56), 0, "0000 0000 2000 1f00"));
  admin.opening.adapter->allow_spare_followers(room);
  Exchange exchange = admin.ask(with(with(command("09", 0), 40, "07"), 44, wanted));
  REQUIRE(admin.answer(exchange, completion(offered)).empty());
  CHECK(exchange.reply == completion(granted));
  CHECK(static_cast<int>(admin.spare_followers.value_or(UINT32_MAX)) == kept);
  CHECK(admin.route_warnings.size() == (room == 2 ? 1 : 0));
}

TEST_CASE("a link-local discovery entry has no zone, and the log warns of that") {
  const bool link_local = GENERATE(true, false);
  const std::string host = link_local ? "fe80::52" : "2001:db8::52";
  Conversation admin =
      admin_queue({{at("198.51.100.2", 4420), at(link_local ? host + "%lo" : host, 4420)}});
  const Message seen = data_of(admin, read_log(1024, 1024), entry("198.51.100.2", "4420"));
  CHECK(part(seen, 512, 256) == with(Message(256), 0, ascii(host)));
  CHECK(admin.route_warnings.size() == (link_local ? 1 : 0));
}

TEST_CASE("NVMe settings that cannot work are named") {
  const auto check = nvme().check;
  CHECK(check({16384, 1, 4, 8192}).empty());
  CHECK(check({16 << 20, 128, 1024, 8 << 20}).empty());
  CHECK_THAT(check({16383, 1, 4, 8192}), ContainsSubstring("staging_size must be at least 16KiB"));
  CHECK_THAT(check({16384, 0, 4, 8192}), ContainsSubstring("max_io_queues"));
  CHECK_THAT(check({16384, 129, 4, 8192}), ContainsSubstring("max_io_queues"));
  CHECK_THAT(check({16384, 1, 3, 8192}), ContainsSubstring("max_queue_depth"));
  CHECK_THAT(check({16384, 1, 1025, 8192}), ContainsSubstring("max_queue_depth"));
  for (const std::uint32_t size : {4096U, 12288U, 16U << 20}) {
    CHECK_THAT(check({1 << 30, 1, 4, size}), ContainsSubstring("power of two from 8KiB to 8MiB"));
  }
}

TEST_CASE("by default an NVMe admin command may move all that Linux's target allows") {
  const Conversation admin(nvme(), {.settings = nvme().defaults},
                           with(Message(56), 0, "0000 0000 2000 1f00"));
  CHECK(admin.ask(command("02", 1 << 20)).staged.at(0).size() == 1 << 20);
}

TEST_CASE("a Connect is judged by its names, whether its data is pulled or inline") {
  const auto [host, subsystem, denial] = GENERATE(table<std::string, std::string, std::string>({
      {"nqn.host", "nqn.a", ""},
      {"nqn.host", "nqn.2014-08.org.nvmexpress.discovery", ""},
      {"nqn.host", "nqn.b", "allow_subsystems does not list the subsystem"},
      {"nqn.host", "nqn.a b", "allow_subsystems does not list the subsystem"},
      {"nqn.hos", "nqn.a", "allow_hosts does not list the host"},
      {"", "nqn.2014-08.org.nvmexpress.discovery", "allow_hosts does not list the host"},
  }));
  const bool is_inline = GENERATE(false, true);
  Conversation admin = guarded_admin_queue({{"nqn.host"}, {"nqn.a"}});
  const Message carrying = with(with(fabrics("01", 0), 24, little(0, 8) + "00040000 000000 01"), 64,
                                connect_data(host, subsystem));
  Exchange exchange = admin.ask(is_inline ? carrying : fabrics("01", 1024));
  if (!is_inline) exchange.staged.at(0) = connect_data(host, subsystem);
  REQUIRE(exchange.request.inspect);
  CHECK(admin.inspect(exchange) ==
        (denial.empty() ? Message() : with(Message(16), 12, "3412 0883")));
  CHECK(admin.denial == denial);
  CHECK(admin.identities.at(0).subsystem == subsystem);
  CHECK_THAT(admin.fault_of(fabrics("01", 1024)), ContainsSubstring("second Connect"));
}

TEST_CASE("a Connect too short for its names is refused where names matter") {
  Conversation admin = guarded_admin_queue({.subsystems = {"nqn.a"}});
  Exchange exchange = admin.ask(fabrics("01", GENERATE(0U, 1023U)));
  CHECK_FALSE(admin.inspect(exchange).empty());
}

TEST_CASE("every part of a filtered discovery log is a part of one shorter log") {
  const std::string target = "198.51.100.2";
  const Message whole = log_of({entry_for("nqn.hidden", target), entry_for("nqn.a", target),
                                entry_for("nqn.secret", target), entry_for("nqn.b", target)});
  Message seen = log_of({entry_for("nqn.a", "192.0.2.1"), entry_for("nqn.b", "192.0.2.1")});
  seen.resize(16384);
  Conversation admin = guarded_admin_queue({.subsystems = {"nqn.a", "nqn.b", "nqn.absent"}});
  const std::size_t offset = GENERATE(0U, 8U, 1024U, 2044U, 3072U, 8192U);
  for (const std::size_t length : {4U, 20U, 1024U, 4100U}) {
    CHECK(read_through(admin, offset, length, whole) == part(seen, offset, length));
  }
  CHECK(admin.route_warnings.empty());
}

TEST_CASE("a route that chooses by subsystem lists them all at its own address") {
  Conversation admin =
      guarded_admin_queue({.subsystems = {"nqn.a", "nqn.c"}}, {"nqn.a", "nqn.b", "nqn.c"});
  CHECK(admin.opening.early_accept_data == with(Message(32), 2, "2000"));
  const auto listed = [](std::string_view subsystem) {
    return with(with(entry_for(subsystem, "192.0.2.1"), 4, "0000"), 768, "01 01 01");
  };
  CHECK(read_through(admin, 0, 3072, log_of({entry_for("nqn.own", "198.51.100.2")})) ==
        log_of({listed("nqn.a"), listed("nqn.c")}));
}

TEST_CASE("NVMe commands are counted by kind, and an admin opcode is never a read") {
  Conversation io = io_queue();
  CHECK(io.ask(command("00", 0)).request.io_stats.operation == Operation::flush);
  CHECK(io.ask(command("01", 512)).request.io_stats.operation == Operation::write);
  CHECK(io.ask(command("09", 16)).request.io_stats.operation == Operation::other);
  Exchange read = io.ask(command("02", 8192));
  REQUIRE(io.answer(read, completion("", "0501")).empty());
  CHECK(read.request.io_stats.operation == Operation::read);
  CHECK(read.request.io_stats.bytes == 8192);
  CHECK(read.request.io_stats.failed);
  CHECK(admin_queue().ask(command("02", 512)).request.io_stats.operation == Operation::other);
}

}  // namespace ibrelay::protocols::testing::nvme_of
