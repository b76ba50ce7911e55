#include "peer.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <endian.h>
#include <algorithm>
#include <csignal>

namespace lab {
namespace {

constexpr std::chrono::seconds resolve_timeout{30};
constexpr std::ptrdiff_t max_connects_in_flight = 32;
constexpr std::uint32_t acknowledgement_ms = 100;

int open_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&signals, number);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_NONBLOCK);
}

rdma_conn_param parameters_with(std::span<const std::byte> private_data) {
  // Soft-RoCE takes a retry_count of 7 to mean forever.
  return {.private_data = private_data.data(),
          .private_data_len = static_cast<std::uint8_t>(private_data.size()),
          .retry_count = 6,
          .rnr_retry_count = 7};
}

}  // namespace

void Peer::Totals::add_counts_of(const Stream& stream) {
  sent.messages += stream.sent().messages;
  sent.bytes += stream.sent().bytes;
  received.messages += stream.received().messages;
  received.bytes += stream.received().bytes;
}

Peer::Peer(const Options& options)
    : options_(options), signals_(open_signals()), tick_ms_(options.repost_delay_ms) {
  if (options.is_client) return;
  listener_ = ibrelay::CmId(channel_, RDMA_PS_TCP);
  listener_.bind(options.address);
  listener_.listen(1024);
  fmt::print("listening address={}\n", options.address.to_string());
}

int Peer::run() {
  start_connections();
  while (!is_done()) {
    sleep_until_work();
    start_connections();
  }
  while (!connections_.empty()) end(connections_.begin()->second, "stopped", 0);
  report_totals("done");
  if (totals_.corrupt > 0) return 1;
  return totals_.broken + totals_.rejected > 0 ? 3 : 0;
}

bool Peer::is_done() const {
  if (stopping_) return !options_.is_client || connections_.empty();
  return started_ >= options_.connections && connections_.empty();
}

void Peer::sleep_until_work() {
  std::vector<pollfd> waits{{signals_, POLLIN}, {channel_->fd, POLLIN}};
  for (const auto& [context, device] : devices_) waits.push_back({device.channel->fd, POLLIN});
  const bool ticks = tick_ms_ != 0 && !connections_.empty();
  ::poll(waits.data(), waits.size(), ticks ? static_cast<int>(tick_ms_) : -1);

  for (const auto& [context, device] : devices_) take_completions(device);
  if (waits[1].revents != 0) {
    while (const auto event = next_event()) handle(*event);
  }
  if (waits[0].revents != 0) take_signals();
  if (ticks) advance_all();
}

void Peer::take_signals() {
  signalfd_siginfo signal{};
  while (read(signals_, &signal, sizeof signal) > 0) {
    if (signal.ssi_signo == SIGUSR1) report_totals("progress");
    if (signal.ssi_signo == SIGUSR2) released_ = true;
    if (signal.ssi_signo == SIGTERM) stopping_ = true;
  }
  advance_all();
}

void Peer::take_completions(const Device& device) {
  ibv_cq* queue = nullptr;
  void* id = nullptr;
  // Bounded, or endless traffic would keep signals and connection events waiting.
  for (std::size_t left = connections_.size();
       left > 0 && ibv_get_cq_event(device.channel.get(), &queue, &id) == 0; --left) {
    ibv_ack_cq_events(queue, 1);
    Connection& connection = connections_.at(static_cast<rdma_cm_id*>(id));
    connection.stream->poll();
    advance(connection);
  }
}

void Peer::advance_all() {
  // advance() may erase its connection.
  for (auto next = connections_.begin(); next != connections_.end();) advance((next++)->second);
}

void Peer::advance(Connection& connection) {
  if (connection.state != State::open) return;
  Stream& stream = *connection.stream;
  if (stopping_) stream.wind_down();
  if (released_ || !connection.stalls) stream.repost();
  if (released_ || !options_.wait) stream.send_more();

  const bool closes = options_.is_client != connection.plan.server_closes;
  if (!stream.corruption().empty()) {
    end(connection, "corruption", 0);
  } else if (stream.failure() != IBV_WC_SUCCESS) {
    end(connection, ibv_wc_status_str(stream.failure()), stream.failure());
  } else if (options_.drop || (closes && stream.is_whole() && (stopping_ || !options_.hold) &&
                               has_acknowledged(connection))) {
    connection.state = State::disconnecting;
    connection.id.disconnect();
  }
}

/// A receive completes before the device acknowledges it. A disconnect can overtake that, and the
/// sender would then never know that its last messages arrived.
bool Peer::has_acknowledged(Connection& connection) {
  if (connection.stream->received().messages == 0) return true;
  tick_at_least_every(acknowledgement_ms);
  const auto now = std::chrono::steady_clock::now();
  connection.whole_since = std::min(connection.whole_since, now);
  return now - connection.whole_since >= std::chrono::milliseconds(acknowledgement_ms);
}

void Peer::tick_at_least_every(std::uint32_t ms) {
  if (ms != 0 && (tick_ms_ == 0 || ms < tick_ms_)) tick_ms_ = ms;
}

std::optional<Peer::Event> Peer::next_event() {
  const auto event = channel_.poll();
  if (!event) return std::nullopt;
  const auto data = event->private_data();
  return Event{(*event)->event, (*event)->status, (*event)->id, {data.begin(), data.end()}};
}

void Peer::handle(const Event& event) {
  if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) return answer(event);
  if (event.id == listener_.get()) {
    stopping_ = stopping_ || event.type == RDMA_CM_EVENT_DEVICE_REMOVAL;
    return;
  }
  Connection& connection = connections_.at(event.id);
  switch (event.type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED: return connection.id.resolve_route(resolve_timeout);
    case RDMA_CM_EVENT_ROUTE_RESOLVED: return connect(connection);
    case RDMA_CM_EVENT_ESTABLISHED: return open(connection, event);
    case RDMA_CM_EVENT_REJECTED: return refused(connection, event);
    default: return end(connection, rdma_event_str(event.type), event.status);
  }
}

Peer::Connection& Peer::add(ibrelay::CmId id, const Plan& plan) {
  Connection& connection = connections_[id.get()];
  connection.id = std::move(id);
  connection.plan = plan;
  connection.stalls = started_++ < options_.stall;
  tick_at_least_every(plan.pace_ms);
  return connection;
}

void Peer::start_connections() {
  const auto is_connecting = [](const auto& entry) {
    return entry.second.state == State::connecting;
  };
  while (options_.is_client && !stopping_ && started_ < options_.connections &&
         connections_.size() < options_.concurrency &&
         std::ranges::count_if(connections_, is_connecting) < max_connects_in_flight) {
    Plan plan = options_.plan;
    if (getrandom(&plan.stream, sizeof plan.stream, 0) < 0)
      throw ibrelay::Error("getrandom", errno);
    // Linux gives the first two bytes of a request to a GID a meaning of its own.
    plan.stream &= ~htole64(0xffff);
    add(ibrelay::CmId(channel_, RDMA_PS_TCP), plan)
        .id.resolve_address(options_.source, options_.address, resolve_timeout);
  }
}

void Peer::make_stream(Connection& connection) {
  rdma_cm_id* id = connection.id.get();
  // About a second. With less, a receiver's 655 ms RNR timer can outlast it.
  std::uint8_t ack_timeout = 18;
  rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &ack_timeout, sizeof ack_timeout);
  const Device& device = devices_.try_emplace(id->verbs, id->verbs).first->second;
  connection.stream.emplace(options_, connection.plan, device, id);
}

void Peer::connect(Connection& connection) {
  make_stream(connection);
  connection.id.connect(parameters_with(encode(connection.plan)));
}

void Peer::answer(const Event& request) {
  const auto plan = decode(request.private_data);
  Connection& connection = add(ibrelay::CmId(request.id), plan.value_or(Plan{}));
  if (!plan) report_corruption("connect_private_data");
  try {
    if (plan && !options_.reject) {
      make_stream(connection);
      connection.id.accept(parameters_with(private_data(*plan, accept_data_size)));
      connection.stream->set_rnr_timer();
      return;
    }
    connection.id.reject(private_data(connection.plan, reject_data_size));
  } catch (const ibrelay::Error& error) {
    // The client has already left.
    return end(connection, error.what(), error.code());
  }
  ++totals_.rejected;
  connections_.erase(request.id);
}

void Peer::open(Connection& connection, const Event& event) {
  if (options_.is_client) {
    connection.stream->set_rnr_timer();
    if (!is_private_data(event.private_data, connection.plan, accept_data_size)) {
      report_corruption("accept_private_data");
    }
  }
  connection.state = State::open;
  fmt::print("established local={} peer={}\n", connection.id.local_address().to_string(),
             connection.id.peer_address().to_string());
  if (++totals_.established == options_.connections) fmt::print("all-established\n");
  advance(connection);
}

void Peer::refused(Connection& connection, const Event& event) {
  const bool intact = is_private_data(event.private_data, connection.plan, reject_data_size);
  fmt::print("rejected status={} private_data={}\n", event.status, intact ? "intact" : "other");
  ++totals_.rejected;
  connections_.erase(event.id);
}

void Peer::end(Connection& connection, std::string_view cause, int status) {
  connection.id.disconnect();
  bool whole = false;
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  if (auto& stream = connection.stream) {
    stream->poll();
    if (!stream->corruption().empty()) report_corruption(stream->corruption());
    totals_.add_counts_of(*stream);
    whole = stream->is_whole();
    sent = stream->sent().messages;
    received = stream->received().messages;
  }
  ++(whole ? totals_.whole : totals_.broken);
  fmt::print("ended stream={} sent={} received={} cause=\"{}\" status={}\n",
             whole ? "whole" : "broken", sent, received, cause, status);
  connections_.erase(connection.id.get());
}

void Peer::report_corruption(std::string_view what) {
  ++totals_.corrupt;
  fmt::print("corrupt what={}\n", what);
}

void Peer::report_totals(std::string_view title) const {
  Totals totals = totals_;
  for (const auto& [id, connection] : connections_) {
    if (connection.stream) totals.add_counts_of(*connection.stream);
  }
  fmt::print(
      "{} established={} rejected={} whole={} broken={} corrupt={} sent={} sent_bytes={} "
      "received={} received_bytes={}\n",
      title, totals.established, totals.rejected, totals.whole, totals.broken, totals.corrupt,
      totals.sent.messages, totals.sent.bytes, totals.received.messages, totals.received.bytes);
}

}  // namespace lab
