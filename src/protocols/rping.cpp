// rping, from librdmacm's examples. The client names a buffer for the server to read, then one for
// it to write, and so on in turn. The server answers each message when it is done.

#include "protocols/protocol.hpp"
#include "protocols/wire.hpp"

namespace ibrelay::protocols::rping {
namespace {

constexpr std::uint32_t message_size = 16;
constexpr BigEndian<std::uint64_t> buffer_address{0};
constexpr BigEndian<std::uint32_t> buffer_key{8};
constexpr BigEndian<std::uint32_t> buffer_length{12};

/// Every buffer is smaller than this.
constexpr std::uint32_t buffer_limit = 64 * 1024;

class RpingAdapter final : public Adapter {
 public:
  const char* on_accept(Bytes /*private_data*/) override { return nullptr; }

  Request on_request(Bytes message, std::span<Region> regions) override {
    if (message.size() != message_size) return {.fault = "an rping message is not 16 bytes long"};
    if (awaiting_reply_) return {.fault = "the rping client spoke out of turn"};
    const std::uint32_t length = buffer_length.get(message);
    if (length == 0 || length >= buffer_limit) {
      return {.fault = "an rping buffer is not 1 to 65535 bytes long"};
    }
    regions[0] = {buffer_address.get(message), buffer_key.get(message), length, server_reads_};
    awaiting_reply_ = true;
    // The server writes a string without giving its length, so the whole buffer is pushed, and must
    // be zeroed first.
    return {.action = Request::Action::track,
            .zero_fill = !server_reads_,
            .region_count = 1,
            .io_stats = {.operation = server_reads_ ? Operation::write : Operation::read,
                         .bytes = regions[0].length}};
  }

  void rewrite(Bytes message, std::span<const Region> staged) override {
    buffer_address.set(message, staged[0].address);
    buffer_key.set(message, staged[0].key);
  }

  Reply on_reply(Bytes message) override {
    if (message.size() != message_size) return {.fault = "an rping reply is not 16 bytes long"};
    if (!awaiting_reply_) return {.fault = "the rping server spoke out of turn"};
    return {.action = Reply::Action::finish};
  }

  const char* finish(Bytes /*message*/, const Pending& pending,
                     AdapterEvents& /*notices*/) override {
    if (!server_reads_) pending.push_lengths[0] = pending.regions[0].length;
    server_reads_ = !server_reads_;
    awaiting_reply_ = false;
    return nullptr;
  }

 private:
  bool server_reads_ = true;
  bool awaiting_reply_ = false;
};

std::string check(const Settings& settings) {
  if (settings.staging_size >= buffer_limit) return {};
  return "staging_size must be at least 64KiB for rping, to hold its largest buffer";
}

Demand demand(const Settings& settings) {
  return {.first = {.request_slots = 2,
                    .request_size = message_size,
                    .reply_slots = 2,
                    .reply_size = message_size,
                    .max_requests = 1,
                    .max_regions = 1,
                    .staging_size = settings.staging_size}};
}

OpenResult open(const AdapterContext& context, Bytes /*private_data*/) {
  return {.adapter = std::make_unique<RpingAdapter>(), .shape = demand(context.settings).first};
}

}  // namespace

extern constexpr Protocol protocol{
    .name = "rping",
    .default_port = 7174,
    .defaults = {.staging_size = std::uint64_t{2} * buffer_limit},
    .check = check,
    .demand = demand,
    .open = open,
};

}  // namespace ibrelay::protocols::rping
