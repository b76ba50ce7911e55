#include <algorithm>

#include "control/health/probe.hpp"
#include "control/routing/route.hpp"
#include "control/routing/route_kind.hpp"
#include "control/session/qp_states.hpp"

namespace ibrelay::control {
namespace {

/// Checks a backend through rdma_cm. The probe has a small QP of its own, which the control thread
/// polls, because a check must not depend on a worker's load, or on memory that clients have taken.
class RdmaProbe final : public Probe {
 public:
  explicit RdmaProbe(Request request)
      : request_(std::move(request)),
        spec_(kind_of(*request_.route).probe(*request_.route)),
        leg_{request_.number, 1},
        timer_(request_.runtime.timers) {
    request_.cm.send(
        cm::Resolve{.leg = leg_,
                    .transport = transport_of(*request_.route->kind),
                    .source = request_.source,
                    .destination = request_.server,
                    .type_of_service = request_.route->type_of_service,
                    .timeout = std::chrono::ceil<std::chrono::milliseconds>(request_.timeout)});
  }
  RdmaProbe(const RdmaProbe&) = delete;
  RdmaProbe& operator=(const RdmaProbe&) = delete;
  ~RdmaProbe() override { request_.cm.close_leg(leg_); }

  void on(const cm::Event& event) override {
    try {
      if (const auto* resolved = std::get_if<cm::Resolved>(&event)) return connect(*resolved);
      if (const auto* response = std::get_if<cm::Responded>(&event)) return on_response(*response);
    } catch (const Error& error) {
      return finish({error.what(), /*is_own_fault=*/true});
    }
    if (const auto* failed = std::get_if<cm::Failed>(&event)) {
      // A server that remembers an earlier QP of this number is alive, and now forgets it.
      finish({failed->failure.code == ESTALE ? "" : failed->failure.text.str(),
              /*is_own_fault=*/failed->failure.code == ENETDOWN});
    } else if (std::holds_alternative<cm::Located>(event)) {
      finish({});
    } else if (std::holds_alternative<cm::Rejected>(event)) {
      finish({spec_.may_be_rejected ? "" : "it rejected the check's connect"});
    } else if (std::holds_alternative<cm::Disconnected>(event)) {
      finish({"it disconnected without an answer"});
    }
  }

 private:
  static constexpr std::size_t max_reply_size = 1024;

  void connect(const cm::Resolved& resolved) {
    device_ = request_.devices.open(resolved.port.device.str());
    domain_ = ProtectionDomain(device_->context.get());
    const bool is_lookup = transport_of(*request_.route->kind) == cm::Transport::datagram;
    completions_ = CompletionQueue(device_->context.get(), 2);
    qp_ = QueuePair(domain_, {.send_cq = completions_.get(),
                              .recv_cq = completions_.get(),
                              .cap = {1, 1, 1, 1},
                              .qp_type = is_lookup ? IBV_QPT_UD : IBV_QPT_RC});
    qp_.modify(resolved.init.attributes, resolved.init.mask);
    // Storage servers refuse a client that they could not read from.
    request_.cm.send(
        cm::Connect{leg_, {qp_->qp_num, {.served = 1}, cm::PrivateData(spec_.private_data)}});
  }

  void on_response(const cm::Responded& response) {
    make_ready(qp_, response.transitions, *request_.route, {}, std::nullopt);
    request_.cm.send(cm::Establish{leg_});
    // The pause lets the server see the connection come up before the probe closes it or sends on
    // it.
    timer_.after(std::chrono::milliseconds(10), [this] {
      if (spec_.request_message.empty()) return finish({});
      try {
        post_request();
      } catch (const Error& error) {
        return finish({error.what(), /*is_own_fault=*/true});
      }
      poll_reply();
    });
  }

  void post_request() {
    bytes_.resize(max_reply_size);
    bytes_.insert(bytes_.end(), spec_.request_message.begin(), spec_.request_message.end());
    region_ = MemoryRegion(domain_, bytes_, IBV_ACCESS_LOCAL_WRITE);
    const auto start = reinterpret_cast<std::uintptr_t>(bytes_.data());
    ibv_sge answer{start, max_reply_size, region_->lkey};
    ibv_sge request_message{start + max_reply_size,
                            static_cast<std::uint32_t>(spec_.request_message.size()),
                            region_->lkey};
    ibv_recv_wr receive{.sg_list = &answer, .num_sge = 1};
    ibv_send_wr send{.sg_list = &request_message, .num_sge = 1, .opcode = IBV_WR_SEND};
    ibv_recv_wr* bad_receive = nullptr;
    ibv_send_wr* bad_send = nullptr;
    if (const int code = ibv_post_recv(qp_.get(), &receive, &bad_receive))
      throw Error("ibv_post_recv", code);
    if (const int code = ibv_post_send(qp_.get(), &send, &bad_send))
      throw Error("ibv_post_send", code);
  }

  /// The send is not signalled, so a completion is the answer or a failure.
  void poll_reply() {
    ibv_wc completion{};
    if (ibv_poll_cq(completions_.get(), 1, &completion) != 1) {
      return timer_.after(std::chrono::milliseconds(10), [this] { poll_reply(); });
    }
    const char* fault = completion.status != IBV_WC_SUCCESS
                            ? ibv_wc_status_str(completion.status)
                            : spec_.check_reply(std::span(bytes_).first(completion.byte_len));
    finish({fault != nullptr ? fault : ""});
  }

  void finish(Result result) { std::exchange(request_.report, nullptr)(std::move(result)); }

  Request request_;
  protocols::Probe spec_;
  cm::LegId leg_;
  os::Timer timer_;
  // These are declared in the order of their creation, so that they are destroyed in reverse.
  std::shared_ptr<worker::Device> device_;
  ProtectionDomain domain_;
  std::vector<std::byte> bytes_;
  MemoryRegion region_;
  CompletionQueue completions_;
  QueuePair qp_;
};

}  // namespace

std::unique_ptr<Probe> start_rdma_probe(Probe::Request request) {
  return std::make_unique<RdmaProbe>(std::move(request));
}

}  // namespace ibrelay::control
