#include "tunnel/world/rogue.hpp"

#include <cstring>

namespace ibrelay::model {
namespace {

constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// Reads values from bytes, and zeros once they run out.
class FuzzInput {
 public:
  explicit FuzzInput(std::span<const std::uint8_t> bytes) : bytes_(bytes) {}

  [[nodiscard]] bool empty() const { return bytes_.empty(); }
  void fill(std::span<std::byte> to) {
    const std::size_t count = std::min(to.size(), bytes_.size());
    std::ranges::copy(std::as_bytes(bytes_.first(count)), to.begin());
    bytes_ = bytes_.subspan(count);
  }
  std::uint8_t byte() {
    std::byte value{};
    fill({&value, 1});
    return static_cast<std::uint8_t>(value);
  }
  /// Changes up to two bytes of a valid message, which reaches more code than random bytes would.
  void mutate(std::span<std::byte> bytes) {
    for (int count = byte() % 8 - 5; count > 0; --count) {
      const std::size_t place = byte() % bytes.size();
      bytes[place] = std::byte{byte()};
    }
  }

 private:
  std::span<const std::uint8_t> bytes_;
};

wire::Message valid_message(FuzzInput& script, const Rogue& own, const Rogue& other) {
  const std::uint32_t id = script.byte() % 3;
  const std::array<wire::Message, 24> messages{
      own.offer_to(other.name()),
      own.offer_to(other.name()),
      wire::ChallengeResponse{.id = 1},
      own.ready_to_send(),
      own.open_companion(),
      wire::CloseCompanion{id},
      wire::ProofTarget{own.exposed().address, own.exposed().key, id},
      wire::CloseQp{id, 1},
      wire::CancelOffer{id},
      wire::CloseQp{id},
      wire::Bind{id, own.name().number, 1},
      wire::FlowRequest{id, other.name()},
      wire::FlowReady{id, other.name()},
      wire::ConnectTarget{{other.name().port, 1}, {own.name().port, 2}},
      wire::CancelConnect{{own.name().port, 2}},
      wire::PeerQuery{wire::first_call},
      wire::PortAddress{other.name().port, id},
      wire::PortQuery{other.name().port},
      wire::Standby{id},
      wire::TotalsQuery(),
      wire::Ping(),
      wire::Ping(),
      wire::Authenticate(),
      wire::Established()};
  return messages.at(script.byte() % messages.size());
}

void send_random_message(FuzzInput& script, Rogue& own, const Rogue& other) {
  std::array<std::byte, wire::largest_message> bytes{};
  const std::span encoded(bytes.data(), wire::encode(valid_message(script, own, other), bytes));
  script.mutate(encoded);
  if (const std::optional<wire::Message> message = wire::decode(encoded)) own.send(*message);
}

void send_random_descriptor(FuzzInput& script, Rogue& own, const Rogue& other) {
  struct {
    wire::Descriptor header;
    std::array<wire::Segment, 3> segments;
  } whole{{.opcode = static_cast<std::uint8_t>(script.byte() % 7),
           .flags = static_cast<std::uint8_t>(script.byte() % 8),
           .segment_count = static_cast<std::uint8_t>(script.byte() % 4),
           .number = own.next_number() + (script.byte() % 8 == 7),
           .remote_address = other.exposed().address,
           .remote_key = other.exposed().key}};
  if (wire::is_atomic(whole.header.opcode)) whole.header.segment_count = 1;
  for (wire::Segment& segment : std::span(whole.segments).first(whole.header.segment_count)) {
    segment = own.exposed();
    segment.length = wire::is_atomic(whole.header.opcode) ? 8 : 1 + 80U * script.byte();
    whole.header.length += segment.length;
  }
  const auto bytes = std::as_writable_bytes(std::span(&whole, 1)).first(whole.header.size());
  script.mutate(bytes);
  own.send_descriptor(bytes);
}

}  // namespace

Rogue::Rogue(TunnelWorld& world, Machine& machine)
    : world_(world),
      machine_(machine),
      settings_(world.settings_for(machine)),
      memory_(exposed_size + std::size_t{depth} * wire::smallest_slot) {
  const OnHost on(machine.host());
  link_.emplace(target_, host::RelayLink::Shared{settings_, ports_, views_, poller_}, false,
                world.scheduler.now());
  while (link_->state() < host::RelayLink::State::up) {
    world.run_for(200us);
    poll();
  }
  if (link_->view() == nullptr) return;
  context_ = ibrelay::Context(machine.port().device->name);
  domain_ = ProtectionDomain(context_.get());
  exposed_ = MemoryRegion(domain_, std::span(memory_).first(exposed_size), all_access);
  descriptors_ =
      MemoryRegion(domain_, std::span(memory_).subspan(exposed_size), IBV_ACCESS_REMOTE_READ);
  secret_region_ =
      MemoryRegion(domain_, std::as_writable_bytes(std::span(&secret_, 1)), all_access);
  cq_ = CompletionQueue(context_.get(), 4 * depth);
  for (QueuePair* qp : {&qp_, &companion_}) {
    *qp = QueuePair(domain_, {.send_cq = cq_.get(),
                              .recv_cq = cq_.get(),
                              .cap = {depth, depth, 1, 1},
                              .qp_type = IBV_QPT_RC});
    wire::apply(qp->get(), {wire::to_init(link_->path(), all_access)});
  }
  for (std::uint32_t count = 0; count < depth; ++count) {
    ibv_recv_wr request{};
    ibv_recv_wr* bad_wr = nullptr;
    ibv_post_recv(companion_.get(), &request, &bad_wr);
  }
  ibv_sge room{exposed().address, exposed_size, exposed_->lkey};
  ibv_recv_wr request{.sg_list = &room, .num_sge = 1};
  ibv_recv_wr* bad_wr = nullptr;
  ibv_post_recv(qp_.get(), &request, &bad_wr);
}

void Rogue::poll() {
  const OnHost on(machine_.host());
  for (const wire::Message& message : link_->serve(world_.scheduler.now())) {
    received_.push_back(message);
    const auto* challenge = std::get_if<wire::Challenge>(&message);
    if (challenge != nullptr && qp_->state == IBV_QPS_INIT) answer(*challenge);
    const auto* joined = std::get_if<wire::LaneOpened>(&message);
    if (joined == nullptr || companion_->state != IBV_QPS_INIT) continue;
    wire::apply(companion_.get(),
                {wire::to_receive(link_->path(), joined->qp_number, joined->psn, 4, 1),
                 wire::to_send(joined->psn, 0)});
  }
  if (secret_.complement == ~secret_.value && !std::exchange(has_answered_, true)) {
    send(wire::ChallengeResponse{.secret = secret_.value, .id = received<wire::Challenge>()->id});
  }
}

void Rogue::answer(const wire::Challenge& challenge) {
  wire::apply(qp_.get(), {wire::to_receive(link_->path(), challenge.qp_number, challenge.psn, 4, 1),
                          wire::to_send(challenge.psn, 1)});
  send(wire::ProofTarget{reinterpret_cast<std::uintptr_t>(&secret_), secret_region_->rkey,
                         challenge.id});
}

wire::Offer Rogue::offer_to(const wire::QpName& peer) const {
  return {.id = 1, .qp_number = qp_->qp_num, .peer = peer, .depth = depth, .reads = 4};
}

wire::OpenCompanion Rogue::open_companion() const {
  return {.id = 2, .first_user = 1, .qp_number = companion_->qp_num, .timeout = 10, .reads = 4};
}

wire::ReadyToSend Rogue::ready_to_send() const {
  return {
      .id = 1,
      .timeout = 10,
      .retries = 1,
      .rnr_retries = 1,
      .companion = 2,
      .ring = {exposed().address + exposed_size, descriptors_->rkey, depth, wire::smallest_slot}};
}

wire::Segment Rogue::exposed() const {
  return {reinterpret_cast<std::uintptr_t>(memory_.data()), exposed_size, exposed_->rkey};
}

void Rogue::send_descriptor(std::span<const std::byte> bytes) {
  if (companion_->state != IBV_QPS_RTS || descriptors_sent_ == depth) return;
  std::byte* const slot =
      &memory_[exposed_size + std::size_t{descriptors_sent_++} * wire::smallest_slot];
  std::ranges::copy(bytes, slot);
  ibv_sge entry{reinterpret_cast<std::uintptr_t>(slot), static_cast<std::uint32_t>(bytes.size()),
                descriptors_->lkey};
  ibv_send_wr request{.sg_list = &entry, .num_sge = 1, .opcode = IBV_WR_SEND};
  ibv_send_wr* bad_wr = nullptr;
  ibv_post_send(companion_.get(), &request, &bad_wr);
}

void play_rogues(TunnelWorld& world, std::span<const std::uint8_t> bytes) {
  FuzzInput script(bytes);
  std::array<Rogue, 2> rogues{Rogue(world, world.clients[0]), Rogue(world, world.servers[1])};
  const auto pause = [&](Duration duration) {
    world.run_for(duration);
    for (Rogue& rogue : rogues) rogue.poll();
  };
  if (script.byte() % 4 != 1) {
    for (const std::size_t side : {0U, 1U})
      rogues.at(side).send(rogues.at(side).offer_to(rogues.at(1 - side).name()));
    // Each rogue needs two turns to answer its challenge, and a last one to receive Established.
    for (int turn = 0; turn < 6; ++turn) pause(5ms);
    for (Rogue& rogue : rogues) {
      rogue.send(rogue.open_companion());
      rogue.send(rogue.ready_to_send());
    }
    pause(5ms);
  }
  while (!script.empty()) {
    const std::uint8_t choice = script.byte();
    Rogue& own = rogues.at(choice % 2);
    const Rogue& other = rogues.at(1 - choice % 2);
    if (choice / 2 % 8 == 0) {
      pause(20us * script.byte());
    } else if (choice / 2 % 8 == 1) {
      send_random_message(script, own, other);
    } else {
      send_random_descriptor(script, own, other);
    }
  }
  pause(5ms);
}

}  // namespace ibrelay::model
