#include "protocols/nvme_of/discovery_log.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "protocols/mappings.hpp"
#include "protocols/nvme_of/queue.hpp"

namespace ibrelay::protocols::nvme_of {
namespace {

std::optional<Address> address_of(Bytes record) {
  const std::string_view text = entry::port.first_word(record);
  std::uint16_t port = default_port;
  if (!text.empty()) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), port);
    if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  }
  // An IPv6 zone is dropped, because it names an interface of the target.
  const std::string_view host = entry::host.first_word(record);
  return Address::from_numeric(host.substr(0, host.find('%')), port);
}

bool is_link_local(const Address& address) {
  const std::span<const std::uint8_t> bytes = address.host_bytes();
  return address.family() == AF_INET6 && bytes[0] == 0xfe && (bytes[1] & 0xc0) == 0x80;
}

void set_address(const Address& relay, Bytes record, AdapterEvents& events) {
  const std::string host = relay.host();
  entry::family.set(record, relay.family() == AF_INET ? entry::ipv4 : entry::ipv6);
  entry::admin_depth.cap(record, admin_depth);
  entry::port.set(record, std::to_string(relay.port()));
  // An IPv6 zone is dropped, because it names an interface of the relay, which the host may not
  // have.
  entry::host.set(record, host.substr(0, host.find('%')));
  if (is_link_local(relay)) {
    events.warn_once(
        "the NVMe discovery log lists a link-local address of the relay without a zone, so "
        "`nvme connect-all` fails on a host with several ports; listen on a routable address, or "
        "use `nvme connect --traddr ADDRESS%INTERFACE`");
  }
}

void set_log_range(Bytes message, std::uint64_t offset, std::uint32_t length) {
  command::length.set(message, length);
  command::log_words_less_one.set(message, length / 4 - 1);
  command::log_offset.set(message, offset);
}

/// Returns one record of the log. Record zero is the header, and the entries follow.
Bytes record_at(Bytes log, std::size_t index) {
  return log.subspan(index * entry::size, entry::size);
}

}  // namespace

const char* DiscoveryLog::redirect(Bytes message, Region& region, std::uint64_t& offset) const {
  constexpr std::uint8_t offset_is_index = 0x80;
  constexpr std::uint8_t extended_entries = 0x01;
  offset = command::log_offset.get(message);
  if (offset % 4 != 0 || (command::log_offset_type.get(message) & offset_is_index) != 0) {
    return "a read of the NVMe discovery log does not start at a multiple of 4 bytes";
  }
  if ((std::uint64_t{command::log_words_less_one.get(message)} + 1) * 4 != region.length) {
    return "a read of the NVMe discovery log is not as long as its buffer";
  }
  // Extended entries vary in size, so the relay could not locate them by offset. It asks for plain
  // ones, which a target is always allowed to send.
  command::subject_options.clear_bits(message, extended_entries);

  if (is_rebuilt()) {
    // The region takes all of the staging memory, so these reads run one at a time. The first
    // request is only for the header, because Linux's target reads beyond its own buffer when asked
    // for more than it has. follow_up() then fetches the entries.
    region.length = context_.settings.max_io_size;
    set_log_range(message, 0, entry::size);
    return nullptr;
  }
  // A host may read any range of words, but only whole entries can be rewritten, so the read is
  // widened.
  const auto lead = static_cast<std::uint32_t>(offset % entry::size);
  region.length = (lead + region.length + entry::size - 1) / entry::size * entry::size;
  set_log_range(message, offset - lead, region.length);
  return nullptr;
}

void DiscoveryLog::on_staged(Bytes message) {
  is_fetching_ = is_rebuilt() && context_.subsystems.empty();
  std::ranges::copy(message.first(command::size), fetch_.begin());
  entries_fetched_ = 0;
}

bool DiscoveryLog::awaits(std::uint16_t id) const {
  return is_fetching_ && command::id.get(fetch_) == id;
}

/// Repeats the read for as long as the header counts more entries than were fetched with it.
std::uint32_t DiscoveryLog::follow_up(Bytes slot, Bytes staged) {
  const auto entries = static_cast<std::uint32_t>(
      std::min<std::uint64_t>(log_header::entries.get(staged), max_entries()));
  is_fetching_ = succeeded(slot) && entries > entries_fetched_;
  if (!is_fetching_) return 0;
  entries_fetched_ = entries;
  set_log_range(fetch_, 0, (entries + 1) * entry::size);
  std::ranges::copy(fetch_, slot.begin());
  return command::size;
}

void DiscoveryLog::edit_for_host(Bytes staged, std::uint64_t offset, std::uint32_t length,
                                 AdapterEvents& events) {
  Bytes from_offset;
  if (is_rebuilt()) {
    const std::uint32_t entries = context_.subsystems.empty() ? keep_offered(staged, events)
                                                              : list_subsystems(staged, events);
    log_header::entries.set(staged, entries);
    const Bytes log = staged.first(std::size_t{entries + 1} * entry::size);
    from_offset = log.subspan(std::min<std::uint64_t>(offset, log.size()));
  } else {
    for (std::size_t index = offset < entry::size ? 1 : 0; index < staged.size() / entry::size;
         ++index) {
      rewrite_entry(record_at(staged, index), events);
    }
    from_offset = staged.subspan(offset % entry::size);
  }
  const std::size_t present = std::min<std::size_t>(from_offset.size(), length);
  std::memmove(staged.data(), from_offset.data(), present);
  std::ranges::fill(staged.subspan(present, length - present), std::byte{0});
}

/// Writes a log of the subsystems that the route's backends list. Returns the number of entries.
std::uint32_t DiscoveryLog::list_subsystems(Bytes log, AdapterEvents& events) const {
  // The generation is constant, because this list does not change during a connection, even if the
  // target's own log does.
  std::ranges::fill(record_at(log, 0), std::byte{0});
  log_header::generation.set(log, 1);
  std::uint32_t count = 0;
  for (const std::string& subsystem : context_.subsystems) {
    if (!is_offered(subsystem, context_)) continue;
    if (count == max_entries()) {
      warn_of_truncation(events);
      break;
    }
    const Bytes record = record_at(log, ++count);
    std::ranges::fill(record, std::byte{0});
    entry::transport.set(record, entry::rdma);
    entry::kind.set(record, entry::storage_subsystem);
    entry::controller.set(record, entry::any_controller);
    entry::admin_depth.set(record, admin_depth);
    entry::subsystem.set(record, subsystem);
    entry::qp_type.set(record, entry::reliable_connected);
    entry::provider.set(record, entry::any_provider);
    entry::connection_manager.set(record, entry::rdma_cm);
    set_address(context_.dialled, record, events);
  }
  return count;
}

/// Removes from the target's log the subsystems that the route does not offer. Returns how many
/// entries are left.
std::uint32_t DiscoveryLog::keep_offered(Bytes log, AdapterEvents& events) {
  const std::uint64_t entries = log_header::entries.get(log);
  if (entries > entries_fetched_) warn_of_truncation(events);
  std::uint32_t count = 0;
  for (std::size_t index = 1; index <= std::min<std::uint64_t>(entries, entries_fetched_);
       ++index) {
    const Bytes record = record_at(log, index);
    if (!is_offered(entry::subsystem.get(record), context_)) continue;
    rewrite_entry(record, events);
    std::memmove(record_at(log, ++count).data(), record.data(), entry::size);
  }
  return count;
}

void DiscoveryLog::warn_of_truncation(AdapterEvents& events) const {
  events.warn_once(fmt::format(
      "hosts see only the first {} entries of the NVMe discovery log; raise max_io_size, which "
      "must hold it all",
      max_entries()));
}

void DiscoveryLog::rewrite_entry(Bytes record, AdapterEvents& events) {
  if (entry::transport.get(record) != entry::rdma) return;
  const std::optional<Address> target = address_of(record);
  const std::optional<Address> relay = target ? relay_address_for(*target, context_) : std::nullopt;
  if (relay) return set_address(*relay, record, events);
  report_unrouted(target ? target->to_string() : "an address that is not IP", events);
}

void DiscoveryLog::report_unrouted(const std::string& target, AdapterEvents& events) {
  constexpr std::size_t max_warnings = 16;
  if (reported_.size() == max_warnings || !reported_.insert(target).second) return;
  events.warn(
      fmt::format("the NVMe discovery log lists {}, which has no route, so hosts will try to "
                  "reach it directly; add an nvme-of route with that address as its `to`",
                  target));
}

}  // namespace ibrelay::protocols::nvme_of
