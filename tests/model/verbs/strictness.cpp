// What the model refuses and Soft-RoCE lets pass. Each check of the fabric can fail.

#include <sys/mman.h>

#include "on_model.hpp"
#include "pair.hpp"
#include "support/catch.hpp"

namespace ibrelay::verbs_cases {
namespace {

struct Connected : Pair {
  Connected() { connect(); }

  static std::string violation() {
    const std::vector<std::string> found = fabric().take_violations();
    return found.empty() ? "none" : found.front();
  }
};

constexpr ibv_send_wr unsignalled_probe{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_FENCE};

}  // namespace

TEST_CASE_METHOD(Connected, "send slots are freed only by a polled completion") {
  for (int count = 0; count < 3; ++count) client.post(unsignalled_probe);
  client.post({.opcode = IBV_WR_RDMA_WRITE});
  let_things_settle();
  CHECK_THROWS(client.post(unsignalled_probe));
  CHECK_THAT(violation(), ContainsSubstring("the queue is full"));
  CHECK(client.completion().status == IBV_WC_SUCCESS);
  for (int count = 0; count < 4; ++count) client.post(unsignalled_probe);
}

TEST_CASE_METHOD(Connected, "an overrun ruins a CQ") {
  const CompletionQueue small(client.id->verbs, 1);
  const QueuePair qp(
      client.domain,
      {.send_cq = small.get(), .recv_cq = small.get(), .cap = {2, 2, 1, 1}, .qp_type = IBV_QPT_RC});
  qp.modify({.qp_state = IBV_QPS_INIT, .port_num = 1},
            IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);
  ibv_recv_wr second{};
  ibv_recv_wr first{.next = &second};
  ibv_recv_wr* refused = nullptr;
  CHECK(ibv_post_recv(qp.get(), &first, &refused) == 0);
  qp.fail();
  let_things_settle();
  ibv_wc completion{};
  CHECK(ibv_poll_cq(small.get(), 1, &completion) < 0);
  CHECK(is_readable(client.id->verbs->async_fd));
  CHECK_THAT(violation(), ContainsSubstring("overran"));
}

TEST_CASE_METHOD(Connected, "a posted buffer belongs to the device") {
  client.post({.opcode = IBV_WR_SEND}, 0, 16);
  SECTION("it may not be posted to receive") {
    client.receive(1, 8, 16);
    CHECK_THAT(violation(), ContainsSubstring("before its send completed"));
  }
  SECTION("it may not be changed") {
    client.memory[3] = 'x';
    server.receive(1, 0, 16);
    std::ignore = client.completion();
    CHECK_THAT(violation(), ContainsSubstring("was changed"));
  }
  SECTION("it may not be deregistered") {
    client.region = {};
    CHECK_THAT(violation(), ContainsSubstring("still posted"));
  }
  SECTION("until its QP is in error") {
    client.qp.fail();
    client.region = {};
    CHECK(violation() == "none");
  }
}

TEST_CASE_METHOD(Connected, "memory may not be freed while it is registered") {
  auto* page = static_cast<std::byte*>(
      mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  MemoryRegion region(client.domain, {page, 4096}, IBV_ACCESS_LOCAL_WRITE);
  munmap(page, 4096);
  region = {};
  CHECK_THAT(violation(), ContainsSubstring("freed while it was registered"));
}

TEST_CASE_METHOD(Connected, "local bounds are checked") {
  client.post({.opcode = IBV_WR_SEND}, client.memory.size() - 4, 5);
  CHECK(client.completion().status == IBV_WC_LOC_PROT_ERR);
  CHECK_THAT(violation(), ContainsSubstring("local key"));
}

TEST_CASE_METHOD(Connected, "a post can fail in the middle of its chain") {
  model_device().host->intercept = [calls = 0](auto, auto) mutable { return ++calls == 2; };
  ibv_send_wr second{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  ibv_send_wr first = second;
  first.next = &second;
  ibv_send_wr* refused = nullptr;
  CHECK(ibv_post_send(client.qp.get(), &first, &refused) == ENOMEM);
  CHECK(refused == &second);
  CHECK(client.completion().status == IBV_WC_SUCCESS);
  CHECK(client.has_no_completion());
}

TEST_CASE_METHOD(Connected, "destruction that would hang or be refused is a violation") {
  CHECK(ibv_destroy_cq(client.queue.get()) == EBUSY);
  CHECK_THAT(violation(), ContainsSubstring("still exist"));
  client.id.disconnect();
  const CmEvent event = server.expect(RDMA_CM_EVENT_DISCONNECTED);
  server.id = {};
  CHECK_THAT(violation(), ContainsSubstring("wait for ever"));
}

TEST_CASE_METHOD(Connected, "objects count as leaks until they are destroyed") {
  CHECK_THAT(fabric().leaks(*model_device().host),
             Catch::Matchers::VectorContains(std::string("2 QP")));
  client.qp = {};
  CHECK_THAT(fabric().leaks(*model_device().host),
             Catch::Matchers::VectorContains(std::string("1 QP")));
}

}  // namespace ibrelay::verbs_cases
