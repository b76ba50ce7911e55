#include "protocols/iser/probe.hpp"

#include "protocols/iser/format.hpp"

namespace ibrelay::protocols::iser {
namespace {

/// The keys of the probe's login. Given all of these, a target can finish the login in one reply.
constexpr std::array<std::string_view, 12> discovery_keys{
    "InitiatorName=iqn.2026-01.invalid.ibrelay:check",
    "SessionType=Discovery",
    "HeaderDigest=None",
    "DataDigest=None",
    "DefaultTime2Wait=0",
    "DefaultTime2Retain=0",
    "IFMarker=No",
    "OFMarker=No",
    "ErrorRecoveryLevel=0",
    "InitiatorRecvDataSegmentLength=8192",
    "TargetRecvDataSegmentLength=8192",
    "RDMAExtensions=Yes"};

/// The login flags that go from operational negotiation straight to the full feature phase.
constexpr std::uint8_t straight_to_full_feature = 0x87;

std::vector<std::byte> discovery_login() {
  std::vector<std::byte> login(pdu::size);
  for (const std::string_view key : discovery_keys) {
    const auto bytes = std::as_bytes(std::span(key));
    login.insert(login.end(), bytes.begin(), bytes.end());
    login.emplace_back();
  }
  header::flags.set(login, header::control);
  pdu::opcode.set(login, pdu::login | pdu::immediate_bit);
  pdu::flags.set(login, straight_to_full_feature);
  pdu::data_length.set(login, static_cast<std::uint32_t>(login.size() - pdu::size));
  return login;
}

/// Only a target error fails the check. A target that refuses the login for lack of a password is
/// healthy.
const char* check_login_response(Bytes answer) {
  if (answer.size() < pdu::size || opcode_of(answer) != (pdu::login | pdu::response_bit)) {
    return "its answer to a login is no login response";
  }
  const bool is_target_error = response::login_status.get(answer) == response::target_error;
  return is_target_error ? "it refused a login for an error of its own" : nullptr;
}

}  // namespace

Probe probe() {
  std::vector<std::byte> data(cm_data::size);
  cm_data::flags.set(data, cm_data::virtual_addresses | cm_data::no_invalidation);
  return {.private_data = data,
          .request_message = discovery_login(),
          .check_reply = check_login_response};
}

}  // namespace ibrelay::protocols::iser
