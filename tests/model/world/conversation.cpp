#include "world/conversation.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace ibrelay::model {
namespace {

struct Counted {
  std::uint64_t posted = 0;
  std::uint64_t completed = 0;
  std::uint64_t delivered = 0;
};

/// Holds the relay's account of one direction against what the two peers saw for themselves.
std::string audit_direction(const std::string& sender, Counted peers, const LogLine* close) {
  const auto logged = [&](const char* what) { return close ? close->number(sender + what) : 0; };
  const std::uint64_t received = logged("_messages");
  const std::uint64_t unconfirmed = logged("_unconfirmed") + logged("_abandoned");
  const std::uint64_t discarded = logged("_discarded");

  const char* fault = nullptr;
  if (peers.completed > peers.delivered + unconfirmed + discarded) {
    fault = "a shortfall was not logged";
  } else if (received < peers.completed || received > peers.posted) {
    fault = "the relay miscounted what it received";
  } else if (peers.delivered + unconfirmed + discarded < received) {
    fault = "the relay confirmed what never arrived";
  } else if (peers.delivered + discarded > received) {
    fault = "what the relay says it discarded arrived";
  }
  if (fault == nullptr) return {};
  return fmt::format("{}: the {} posted {} and completed {}, {} arrived, and the log says: {}",
                     fault, sender, peers.posted, peers.completed, peers.delivered,
                     close ? close->text : "nothing");
}

}  // namespace

Peer& Conversation::server() const {
  if (servers.empty()) throw std::runtime_error("the relay asked no server");
  const auto carrier = std::ranges::find_if(servers, &Peer::was_established);
  return carrier != servers.end() ? **carrier : *servers.back();
}

bool Conversation::was_established() const {
  return client->was_established() && std::ranges::any_of(servers, &Peer::was_established);
}

bool Conversation::has_ended() const {
  return client->has_ended() && std::ranges::none_of(servers, &Peer::is_established);
}

bool Conversation::is_whole() const {
  return was_established() && server().received() == client_messages &&
         client->received() == server_messages;
}

std::vector<std::string> Conversation::audit(const std::vector<const LogLine*>& closes) const {
  std::vector<std::string> faults{client->complaint()};
  Counted from_client{client->posted(), client->completed()};
  Counted from_server{.delivered = client->received()};
  for (const Peer* each : servers) {
    faults.push_back(each->complaint());
    from_client.delivered += each->received();
    from_server.posted += each->posted();
    from_server.completed += each->completed();
  }
  if (closes.size() > 1) faults.emplace_back("its close was logged more than once");
  if (is_answered_by_relay) {
    if (from_client.delivered != 0) faults.emplace_back("a server heard a client that was refused");
  } else {
    if (closes.empty() && client->was_established())
      faults.emplace_back("its close was not logged");
    const LogLine* close = closes.empty() ? nullptr : closes.front();
    faults.push_back(audit_direction("client", from_client, close));
    faults.push_back(audit_direction("server", from_server, close));
  }

  std::erase(faults, "");
  for (std::string& fault : faults) fault = fmt::format("conversation {}: {}", number, fault);
  return faults;
}

}  // namespace ibrelay::model
