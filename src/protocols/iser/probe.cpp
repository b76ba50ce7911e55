#include "protocols/iser/probe.hpp"

#include "protocols/iser/format.hpp"

namespace ibrelay::protocols::iser {
namespace {

/// The keys of the login, each ended by a zero byte. With all of these, a target need not ask for
/// more.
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

/// A login's flags: go from negotiating straight to the full feature phase.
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

/// A target that wants a password and refuses the login is alive too.
const char* judge_login_response(Bytes answer) {
  if (answer.size() < pdu::size || opcode_of(answer) != (pdu::login | pdu::response_bit)) {
    return "its answer to a login is no login response";
  }
  const bool is_unwell = response::login_status.get(answer) == response::target_error;
  return is_unwell ? "it refused a login for an error of its own" : nullptr;
}

}  // namespace

Probe probe() {
  std::vector<std::byte> greeting(cm_data::size);
  cm_data::flags.set(greeting, cm_data::virtual_addresses | cm_data::no_invalidation);
  return {.greeting = greeting, .question = discovery_login(), .judge = judge_login_response};
}

}  // namespace ibrelay::protocols::iser
