#include "kinds/tunnel/library/peers.hpp"

#include <fmt/core.h>

#include <system_error>

namespace ibrelay::host {
namespace {

constexpr std::chrono::seconds lookup_timeout_at_relays{5};

wire::Ip destination_of(const ibv_ah_attr& path) { return std::to_array(path.grh.dgid.raw); }

/// On RoCE, UCX puts a UDP port where the LID would be.
bool has_lid(const ibv_ah_attr& path, const PortView* view) {
  if (view != nullptr) return view->is_virtual() && (path.dlid != 0 || path.is_global == 0);
  return path.is_global == 0 || wire::address_of(destination_of(path), 0).family() != AF_INET;
}

bool is_multicast(const ibv_ah_attr& path) {
  return path.is_global != 0 && wire::address_of(destination_of(path), 0).is_multicast();
}

}  // namespace

Peers::Peers(Runtime& runtime, Links& links, const PortViews& views, const LocalPorts& ports)
    : runtime_(runtime), links_(links), views_(views), ports_(ports) {
  links.add(*this);
}

std::optional<wire::PortName> Peers::far_end_of(const ibv_ah_attr& path, const PortView* view,
                                                Runtime::Guard& guard) {
  if (view == nullptr || is_multicast(path)) return std::nullopt;
  if (view->is_virtual()) {
    if (wire::fabric_of(path.dlid) != 1U - view->tunnel.fabric) return std::nullopt;
    return wire::name_for(path.dlid);
  }
  const wire::Ip gid = destination_of(path);
  if (path.is_global == 0) return std::nullopt;
  if (views_.is_far(gid, view)) return gid;
  if (ports_.is_neighbour(gid) || view->gids.contains(gid)) return std::nullopt;
  const std::optional<wire::PortInfo> found = look_up(gid, *view, guard);
  return found && found->place == wire::PortInfo::far ? std::optional(gid) : std::nullopt;
}

wire::PortName Peers::primary_name(const wire::PortName& name, const PortView& view,
                                   Runtime::Guard& guard) {
  const auto found = view.is_virtual() ? std::nullopt : look_up(name, view, guard);
  return found && found->place == wire::PortInfo::far ? found->port : name;
}

int Peers::check(ibv_context* context, const ibv_ah_attr& path, const PortView* view,
                 Runtime::Guard& guard) {
  if (is_multicast(path)) return 0;
  const wire::Ip gid = destination_of(path);
  const bool is_far_from_another_port =
      path.is_global != 0 && views_.is_far(gid) && (view == nullptr || !views_.is_far(gid, view));
  const std::string peer =
      has_lid(path, view) ? fmt::format("LID {}", path.dlid) : wire::address_of(gid, 0).host();
  if (view == nullptr && (is_far_from_another_port || views_.forbids(context, path.port_num))) {
    runtime_.warn(fmt::format(
        "cannot reach {}: no relay is reached through {}:{}; choose a port that has one", peer,
        context->device->name, path.port_num));
    return ENETUNREACH;
  }
  if (view == nullptr) return 0;
  if (!view->is_virtual()) {
    if (!is_far_from_another_port) return 0;
    runtime_.warn(fmt::format(
        "cannot reach {}: it is on another rail than {}; use one rail at both ends, as the "
        "manual's section on several rails shows",
        peer, view->name()));
    return ENETUNREACH;
  }
  // A RoCE neighbour that is outside the virtual subnet is reached by its GID.
  if (!wire::may_be_real(path.dlid) || (path.dlid == 0 && ports_.is_neighbour(gid))) return 0;
  if (path.dlid != 0) {
    const std::optional<wire::PortInfo> found = look_up(wire::name_for(path.dlid), *view, guard);
    if (!found || found->place != wire::PortInfo::unknown) return 0;
  }
  runtime_.warn(
      fmt::format("cannot reach {}: the peer gave its port's real address, and not one of the "
                  "tunnel's virtual subnet; run it under ibrelay exec too",
                  peer));
  return EHOSTUNREACH;
}

void Peers::note_direct_result(const ibv_ah_attr& path, const PortView* view, int code) {
  if (path.is_global == 0 || is_multicast(path) || (view != nullptr && view->is_infiniband)) return;
  const wire::Ip gid = destination_of(path);
  if (code == 0) {
    known_[{view, gid}] = {gid, gid, wire::PortInfo::near};
    return;
  }
  if (code != ETIMEDOUT && code != ENETUNREACH && code != EHOSTUNREACH && code != ENODEV) return;
  std::string advice = "check that its host and its port are up";
  if (!ports_.is_neighbour(gid)) {
    advice =
        links_.usable(view).empty()
            ? "it may be on the other fabric, and no relay answers." + links_.explain_failures(view)
            : "if it is on the other fabric, add its subnet to allow on the relay, and run it "
              "under ibrelay exec";
  }
  runtime_.warn(fmt::format("cannot reach {}: the kernel finds no path to it ({}); {}",
                            wire::address_of(gid, 0).host(), std::generic_category().message(code),
                            advice));
}

void Peers::warn(const wire::PortName& port, const PortView& view, const std::string& why) {
  runtime_.warn(fmt::format("cannot reach {}: {}", view.describe_far(port), why));
}

std::string Peers::explain_absence(const PortView& view) const {
  if (links_.usable(&view).empty()) {
    return "it is on the other fabric, and no relay can be used." + links_.explain_failures(&view);
  }
  return "no program there has a link to this port's relays with this key; run the peer under "
         "ibrelay exec, with the same key and relays." +
         links_.explain_failures(&view);
}

std::optional<wire::PortInfo> Peers::look_up(const wire::PortName& name, const PortView& view,
                                             Runtime::Guard& guard) {
  if (const auto found = known_.find({&view, name}); found != known_.end()) return found->second;
  const auto entry = queries_.emplace(Name(&view, name), Query());
  Query& query = entry->second;
  for (const LinkPointer& link : links_.usable(&view)) {
    link->send(wire::PortQuery{name});
    query.unanswered.insert(link.get());
  }
  const os::TimePoint deadline = runtime_.now() + lookup_timeout_at_relays;
  runtime_.wait_until(guard, [&] {
    return query.unanswered.empty() || known_.contains({&view, name}) || runtime_.now() >= deadline;
  });
  const std::optional<wire::PortInfo> answer = queries_.extract(entry).mapped().answer;
  const auto found = known_.find({&view, name});
  return found != known_.end() ? found->second : answer;
}

void Peers::on_message(const LinkPointer& link, const wire::Message& message) {
  const auto* info = std::get_if<wire::PortInfo>(&message);
  if (info == nullptr) return;
  const Name name(link->view(), info->name);
  for (auto [each, last] = queries_.equal_range(name); each != last; ++each) {
    each->second.unanswered.erase(link.get());
    each->second.answer = *info;
    if (info->place != wire::PortInfo::unknown) known_[name] = *info;
  }
}

void Peers::on_down(const LinkPointer& link) {
  for (auto& [name, query] : queries_) query.unanswered.erase(link.get());
}

}  // namespace ibrelay::host
