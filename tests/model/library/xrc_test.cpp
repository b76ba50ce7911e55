#include "ibrelay/xrc.hpp"

#include <poll.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "fabric/fabric.hpp"
#include "support/catch.hpp"

namespace ibrelay {
namespace {

/// What one receiving process holds. A context of its own stands for the process.
struct XrcProcess {
  explicit XrcProcess(const std::string& path) : domain(context.get(), path) {
    inbox.post_receive(RegisteredSpan(region), 5);
  }

  Context context{"with_xrc"};
  XrcDomain domain;
  ProtectionDomain memory_domain{context.get()};
  std::array<std::byte, 16> bytes{};
  MemoryRegion region{memory_domain, bytes, IBV_ACCESS_LOCAL_WRITE};
  XrcInbox inbox{domain, memory_domain, 1};
};

struct XrcFabric {
  XrcFabric() {
    fabric.add_device(host, {.name = "with_xrc"}, "192.0.2.1");
    fabric.add_device(host, {.name = "without_xrc", .xrc = false}, "198.51.100.1");
    REQUIRE(mkdtemp(folder.data()) != nullptr);
  }
  ~XrcFabric() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
    CHECK_THAT(fabric.take_violations(), Catch::Matchers::Equals(std::vector<std::string>()));
    CHECK_THAT(fabric.leaks(host), Catch::Matchers::Equals(std::vector<std::string>()));
  }

  static void join(const XrcSender& sender, const XrcReceivePair& receiver) {
    ibv_ah_attr address{.grh = {.sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1};
    REQUIRE(ibv_query_gid(receiver->context, 1, 1, &address.grh.dgid) == 0);
    connect_xrc(receiver, {address, sender.queue_pair()->qp_num});
    connect_xrc(sender.queue_pair(), {address, receiver->qp_num});
  }

  /// Sends `size` bytes, each of that value.
  ibv_wc_status send(XrcSender& sender, const XrcProcess& process, std::uint8_t size) {
    const RegisteredSpan message = sender.allocate(size);
    std::ranges::fill(message, std::byte{size});
    sender.post_send(process.inbox.number(), message);
    ibv_wc completion{};
    while (sender.poll_sends({&completion, 1}).empty()) REQUIRE(fabric.step());
    return completion.status;
  }

  static void expect_message(XrcProcess& process, std::uint8_t size) {
    ibv_wc completion{};
    REQUIRE(process.inbox.poll_receives({&completion, 1}).size() == 1);
    CHECK(completion.status == IBV_WC_SUCCESS);
    CHECK(completion.wr_id == 5);
    CHECK(completion.byte_len == size);
    CHECK(std::ranges::count(process.bytes, std::byte{size}) == size);
  }

  model::Fabric fabric{1};
  model::Host& host = fabric.add_host();
  std::string folder = std::filesystem::temp_directory_path() / "ibrelay-xrc-XXXXXX";
};

TEST_CASE_METHOD(XrcFabric, "one XRC sender reaches every process in a domain") {
  XrcProcess first(folder + "/domain");
  XrcProcess second(folder + "/domain");
  const XrcReceivePair pair = XrcReceivePair::create(first.domain);
  const Context context("with_xrc");
  XrcSender sender(context.get(), 2);
  join(sender, pair);

  CHECK_THROWS_WITH(first.inbox.post_receive({}), ContainsSubstring("the queue is full"));
  second.inbox.arm();
  CHECK(send(sender, second, 9) == IBV_WC_SUCCESS);
  pollfd wakeup{.fd = second.inbox.channel()->fd, .events = POLLIN};
  CHECK(poll(&wakeup, 1, 0) == 1);
  CHECK(send(sender, first, 4) == IBV_WC_SUCCESS);
  expect_message(first, 4);
  expect_message(second, 9);
  CHECK(first.inbox.receive_room() == 1);
}

TEST_CASE_METHOD(XrcFabric, "an XRC receive pair lives until its last holder lets go") {
  const Context context("with_xrc");
  XrcSender sender(context.get(), 1);
  XrcProcess heir(folder + "/domain");
  XrcReceivePair opened;
  {
    const XrcProcess creator(folder + "/domain");
    const XrcReceivePair created = XrcReceivePair::create(creator.domain);
    join(sender, created);
    opened = XrcReceivePair::open(heir.domain, created->qp_num);
  }
  CHECK(send(sender, heir, 3) == IBV_WC_SUCCESS);
  expect_message(heir, 3);

  const std::uint32_t number = opened->qp_num;
  opened = {};
  CHECK_THROWS_WITH(XrcReceivePair::open(heir.domain, number),
                    ContainsSubstring("a live XRC receive QP"));
}

TEST_CASE_METHOD(XrcFabric, "another file is another XRC domain") {
  const XrcProcess member(folder + "/domain");
  const XrcProcess stranger(folder + "/other");
  const XrcReceivePair pair = XrcReceivePair::create(member.domain);
  CHECK_THROWS_WITH(XrcReceivePair::open(stranger.domain, pair->qp_num),
                    ContainsSubstring("same file"));

  XrcSender sender(member.context.get(), 1);
  join(sender, pair);
  CHECK(send(sender, stranger, 1) != IBV_WC_SUCCESS);
}

TEST_CASE_METHOD(XrcFabric, "an XRC domain says why it cannot be opened") {
  CHECK_THROWS_WITH(XrcDomain(Context("without_xrc").get(), folder + "/domain"),
                    ContainsSubstring("without_xrc has no XRC"));
  CHECK_THROWS_WITH(XrcDomain(Context("with_xrc").get(), folder + "/absent/domain"),
                    ContainsSubstring("/absent/domain: No such file"));
}

}  // namespace
}  // namespace ibrelay
