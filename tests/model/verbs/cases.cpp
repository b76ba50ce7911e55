// Each case runs on the model and on each of the lab's cards, and must pass on all.

#include <cstring>

#include "pair.hpp"
#include "support/catch.hpp"

namespace ibrelay::verbs_cases {
namespace {

rdma_conn_param saying(std::string_view text) {
  rdma_conn_param parameters = Pair::usual;
  parameters.private_data = text.data();
  parameters.private_data_len = static_cast<std::uint8_t>(text.size());
  return parameters;
}

std::string text_of(const CmEvent& event) {
  return {reinterpret_cast<const char*>(event.private_data().data()), event.private_data().size()};
}

std::string padded(std::string text, std::size_t size) {
  text.resize(size);
  return text;
}

ibv_send_wr one_sided(ibv_wr_opcode opcode, const End& target, std::size_t offset) {
  return {.opcode = opcode, .wr = {.rdma = {target.address(offset), target.region->rkey}}};
}

constexpr ibv_send_wr plain_send{.opcode = IBV_WR_SEND};

}  // namespace

TEST_CASE_METHOD(Pair, "private data arrives padded to the size of its message") {
  CHECK_THROWS(client.id.connect(saying(std::string(57, 'x'))));
  CHECK(text_of(request(saying("hello"))) == padded("hello", 56));
  CHECK(text_of(accept(saying("welcome"))) == padded("welcome", 196));
}

TEST_CASE_METHOD(Pair, "a rejection carries reason 28 and its private data") {
  request();
  server.id.reject(std::as_bytes(std::span("no", 2)));
  const CmEvent event = client.expect(RDMA_CM_EVENT_REJECTED);
  CHECK(event->status == 28);
  CHECK(text_of(event) == padded("no", 148));
}

TEST_CASE_METHOD(Pair, "a port with no listener rejects with reason 8") {
  listener = {};
  client.id.connect({.qp_num = client.qp->qp_num});
  CHECK(client.expect(RDMA_CM_EVENT_REJECTED)->status == 8);
}

TEST_CASE_METHOD(Pair, "destroying an id that was not accepted rejects it") {
  request();
  server.id = {};
  CHECK(client.expect(RDMA_CM_EVENT_REJECTED)->status == 28);
}

TEST_CASE_METHOD(Pair, "a client that leaves early shows only as calls that fail") {
  request();
  client.id = {};
  QpTransition probe{.attributes = {.qp_state = IBV_QPS_RTR}};
  await([&] { return rdma_init_qp_attr(server.id.get(), &probe.attributes, &probe.mask) != 0; });
  CHECK_FALSE(server.channel.poll());
  CHECK_THROWS(server.id.accept({.qp_num = server.qp->qp_num}));
}

TEST_CASE_METHOD(Pair, "a port takes one listener") {
  const CmId second(server.channel, RDMA_PS_TCP);
  Address taken = listener.local_address();
  CHECK(rdma_bind_addr(second.get(), taken.get()) == -1);
  CHECK(errno == EADDRINUSE);
}

TEST_CASE_METHOD(Pair, "depths arrive swapped, and an RNR count governs the peer") {
  const CmEvent event = request(
      {.responder_resources = 2, .initiator_depth = 3, .retry_count = 5, .rnr_retry_count = 4});
  CHECK(event->param.conn.responder_resources == 3);
  CHECK(event->param.conn.initiator_depth == 2);
  accept({.responder_resources = 3, .initiator_depth = 2, .retry_count = 1, .rnr_retry_count = 6});
  const ibv_qp_attr of_server = server.id.transition_to(IBV_QPS_RTS).attributes;
  const ibv_qp_attr of_client = client.id.transition_to(IBV_QPS_RTS).attributes;
  CHECK(of_server.rnr_retry == 4);
  CHECK(of_client.rnr_retry == 6);
  CHECK(of_server.retry_cnt == 5);
  CHECK(of_client.retry_cnt == 5);
  CHECK(client.id.transition_to(IBV_QPS_RTR).attributes.min_rnr_timer == 0);
}

TEST_CASE_METHOD(Pair, "a disconnect reaches both ends and flushes nothing by itself") {
  connect();
  server.receive(1, 0, 16);
  CHECK(client.id.disconnect());
  CHECK(server.expect(RDMA_CM_EVENT_DISCONNECTED)->status == 0);
  CHECK(server.has_no_completion());
  CHECK_FALSE(client.channel.poll());
  CHECK(server.id.disconnect());
  CHECK(client.expect(RDMA_CM_EVENT_DISCONNECTED)->status == 0);
}

TEST_CASE_METHOD(Pair, "destroying a connected id disconnects it") {
  connect();
  client.id = {};
  CHECK(server.expect(RDMA_CM_EVENT_DISCONNECTED)->status == 0);
}

TEST_CASE_METHOD(Pair,
                 "data can come before the connection is established, and rdma_notify helps") {
  request();
  server.receive(1, 0, 16);
  accept();
  client.post(plain_send);
  CHECK(server.completion().status == IBV_WC_SUCCESS);
  CHECK_FALSE(server.channel.poll());
  CHECK(rdma_notify(server.id.get(), IBV_EVENT_COMM_EST) == 0);
  CHECK(server.expect(RDMA_CM_EVENT_ESTABLISHED)->status == 0);
  CHECK(rdma_notify(server.id.get(), IBV_EVENT_COMM_EST) == -1);
  CHECK(errno == EISCONN);
}

TEST_CASE_METHOD(Pair, "messages arrive in order, and only signalled sends complete") {
  connect();
  server.receive(1, 0, 16);
  server.receive(2, 16, 16);
  std::strcpy(client.memory.data(), "first");
  client.post({.wr_id = 7, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SOLICITED}, 0, 5);
  client.post({.wr_id = 8, .opcode = IBV_WR_SEND_WITH_IMM, .imm_data = 42});
  const ibv_wc first = server.completion();
  CHECK(first.wr_id == 1);
  CHECK(first.byte_len == 5);
  CHECK((first.wc_flags & IBV_WC_WITH_IMM) == 0);
  CHECK(std::string(server.memory.data()) == "first");
  const ibv_wc second = server.completion();
  CHECK(second.byte_len == 0);
  CHECK((second.wc_flags & IBV_WC_WITH_IMM) != 0);
  CHECK(second.imm_data == 42);
  CHECK(client.completion().wr_id == 8);
  CHECK(client.has_no_completion());
}

TEST_CASE_METHOD(Pair, "a message too long for its receive fails both ends") {
  connect();
  server.receive(1, 0, 16);
  client.post(plain_send, 0, 17);
  const bool soft_roce = traits().soft_roce_errors;
  CHECK(server.completion().status == (soft_roce ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_LOC_LEN_ERR));
  CHECK(client.completion().status == (soft_roce ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR));
  await([&] { return server.attributes().qp_state == IBV_QPS_ERR; });
  await([&] { return client.attributes().qp_state == IBV_QPS_ERR; });
}

TEST_CASE_METHOD(Pair, "a sender waits for a receive if it may retry for ever") {
  server.adjust = [](ibv_qp_attr& attributes) { attributes.min_rnr_timer = 20; };
  connect();
  client.post(plain_send);
  CHECK(client.has_no_completion());
  server.receive(1, 0, 16);
  CHECK(client.completion().status == IBV_WC_SUCCESS);
}

TEST_CASE_METHOD(Pair, "RNR retries run out") {
  client.adjust = [](ibv_qp_attr& attributes) { attributes.rnr_retry = 0; };
  connect();
  client.post(plain_send);
  CHECK(client.completion().status == IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_CASE_METHOD(Pair, "retries run out when the peer's QP is gone, and no CM event comes") {
  client.adjust = [](ibv_qp_attr& attributes) { attributes.timeout = 12; };
  connect();
  server.qp = {};
  client.post({.opcode = IBV_WR_RDMA_WRITE});
  CHECK(client.completion().status == IBV_WC_RETRY_EXC_ERR);
  CHECK_FALSE(client.channel.poll());
}

TEST_CASE_METHOD(Pair, "the error state flushes receives and unsignalled sends") {
  connect();
  client.receive(1, 0, 16);
  client.post({.wr_id = 2, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SOLICITED});
  CHECK(client.qp.fail());
  const ibv_wc one = client.completion();
  const ibv_wc other = client.completion();
  CHECK(one.status == IBV_WC_WR_FLUSH_ERR);
  CHECK(other.status == IBV_WC_WR_FLUSH_ERR);
  CHECK(one.wr_id + other.wr_id == 3);
}

TEST_CASE_METHOD(Pair, "an empty write needs no key, and consumes a receive only with immediate") {
  connect();
  server.receive(1, 0, 16);
  client.post({.opcode = IBV_WR_RDMA_WRITE});
  CHECK(client.completion().status == IBV_WC_SUCCESS);
  CHECK(server.has_no_completion());
  client.post({.opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = 9});
  const ibv_wc arrival = server.completion();
  CHECK(arrival.opcode == IBV_WC_RECV_RDMA_WITH_IMM);
  CHECK(arrival.imm_data == 9);
}

TEST_CASE_METHOD(Pair, "an empty write fails if the peer's QP forbids writes") {
  server.adjust = [](ibv_qp_attr& attributes) { attributes.qp_access_flags = 0; };
  connect();
  client.post({.opcode = IBV_WR_RDMA_WRITE});
  CHECK(client.completion().status == IBV_WC_REM_INV_REQ_ERR);
}

TEST_CASE_METHOD(Pair, "writes, reads and atomics reach remote memory") {
  connect();
  std::strcpy(client.memory.data(), "there");
  client.post(one_sided(IBV_WR_RDMA_WRITE, server, 100), 0, 5);
  CHECK(client.completion().opcode == IBV_WC_RDMA_WRITE);
  client.post(one_sided(IBV_WR_RDMA_READ, server, 101), 200, 4);
  CHECK(client.completion().opcode == IBV_WC_RDMA_READ);
  CHECK(std::string(&client.memory[200]) == "here");

  const auto apply = [&](ibv_wr_opcode opcode, std::uint64_t operand, std::uint64_t swap) {
    client.post({.opcode = opcode,
                 .wr = {.atomic = {server.address(0), operand, swap, server.region->rkey}}},
                0, 8);
    CHECK(client.completion().status == IBV_WC_SUCCESS);
    std::uint64_t before = 0;
    std::memcpy(&before, client.memory.data(), sizeof(before));
    return before;
  };
  CHECK(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 5, 0) == 0);
  CHECK(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 4, 70) == 5);
  CHECK(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 5, 80) == 5);
  CHECK(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 0) == 80);
}

TEST_CASE_METHOD(Pair, "a write past a region's end fails, and the target sees only a flush") {
  connect();
  server.receive(1, 0, 16);
  client.post(one_sided(IBV_WR_RDMA_WRITE, server, server.memory.size() - 4), 0, 5);
  CHECK(client.completion().status == IBV_WC_REM_ACCESS_ERR);
  CHECK(server.completion().status == IBV_WC_WR_FLUSH_ERR);
}

TEST_CASE_METHOD(Pair, "a notification comes once, and only for later completions") {
  connect();
  for (std::size_t slot = 0; slot < 3; ++slot) server.receive(slot, slot * 16, 16);
  const auto send_one = [&] {
    client.post(plain_send);
    CHECK(client.completion().status == IBV_WC_SUCCESS);
    let_things_settle();
  };
  send_one();
  CHECK(server.completion().wr_id == 0);
  CHECK(ibv_req_notify_cq(server.queue.get(), 0) == 0);
  let_things_settle();
  CHECK_FALSE(is_readable(server.notifications->fd));
  send_one();
  await([&] { return is_readable(server.notifications->fd); });
  CHECK(server.notifications.clear());
  send_one();
  CHECK_FALSE(is_readable(server.notifications->fd));
}

TEST_CASE_METHOD(Pair, "only a ConnectX notifies of a completion that came before the request") {
  connect();
  server.receive(1, 0, 16);
  client.post(plain_send);
  CHECK(client.completion().status == IBV_WC_SUCCESS);
  let_things_settle();
  CHECK(ibv_req_notify_cq(server.queue.get(), 0) == 0);
  let_things_settle();
  CHECK(is_readable(server.notifications->fd) == traits().notifies_of_unpolled);
}

TEST_CASE("a datagram lookup gives an address, and the payload follows a 40-byte header") {
  Pair pair(RDMA_PS_UDP);
  CHECK(text_of(pair.request(saying("who"))) == padded("who", 180));
  const CmEvent answer = pair.accept(saying("me"));
  CHECK(text_of(answer) == padded("me", 136));
  CHECK(answer->param.ud.qkey == RDMA_UDP_QKEY);
  const AddressHandle path(pair.client.domain, answer->param.ud.ah_attr);
  pair.server.receive(1, 0, 100);
  std::strcpy(pair.client.memory.data(), "ping");
  pair.client.post(
      {.opcode = IBV_WR_SEND, .wr = {.ud = {path.get(), answer->param.ud.qp_num, RDMA_UDP_QKEY}}},
      0, 4);
  ibv_wc arrival = pair.server.completion();
  CHECK(arrival.byte_len == 44);
  CHECK(arrival.src_qp == pair.client.qp->qp_num);
  CHECK(std::string(&pair.server.memory[40]) == "ping");
  // RoCE puts its IPv4 header there. Within an InfiniBand subnet, a packet needs no such header.
  CHECK(((arrival.wc_flags & IBV_WC_GRH) != 0) == pair.traits().is_roce);
  if (pair.traits().is_roce) CHECK(pair.server.memory[20] == 0x45);
  ibv_ah_attr back{};
  CHECK(ibv_init_ah_from_wc(pair.server.id->verbs, 1, &arrival,
                            reinterpret_cast<ibv_grh*>(pair.server.memory.data()), &back) == 0);
  CHECK(back.dlid == answer->param.ud.ah_attr.dlid);
  CHECK(std::memcmp(&back.grh.dgid, &answer->param.ud.ah_attr.grh.dgid, sizeof(ibv_gid)) == 0);
  CHECK(pair.client.completion().status == IBV_WC_SUCCESS);
}

TEST_CASE("a rejected lookup arrives as unreachable, with status 2") {
  Pair pair(RDMA_PS_UDP);
  pair.request();
  pair.server.id.reject({});
  CHECK(pair.client.expect(RDMA_CM_EVENT_UNREACHABLE)->status == 2);
}

}  // namespace ibrelay::verbs_cases
