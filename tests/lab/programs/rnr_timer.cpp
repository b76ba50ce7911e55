// Usage: rnr_timer COUNT
// Watches this guest's incoming RoCEv2 packets, and prints the timer code of COUNT RNR NAKs.

#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

// Offsets in an IPv4 packet without options: UDP at 20, then BTH at 28 and AETH at 40.
constexpr std::size_t protocol_at = 9;
constexpr std::size_t udp_port_at = 22;
constexpr std::size_t opcode_at = 28;
constexpr std::size_t syndrome_at = 40;

constexpr int roce_port = 4791;
constexpr int acknowledge_opcode = 0x11;
constexpr int rnr_nak_syndrome = 1;

using Headers = std::array<std::uint8_t, syndrome_at + 1>;

bool is_rnr_nak(const Headers& packet) {
  return packet[protocol_at] == IPPROTO_UDP &&
         packet[udp_port_at] * 256 + packet[udp_port_at + 1] == roce_port &&
         packet[opcode_at] == acknowledge_opcode && packet[syndrome_at] >> 5 == rnr_nak_syndrome;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return 2;
  // A socket for one protocol sees only what arrives.
  const int packets = socket(AF_PACKET, SOCK_DGRAM, htons(ETH_P_IP));
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::puts("watching");
  for (long left = std::strtol(arguments[1], nullptr, 10); left > 0;) {
    Headers packet{};
    if (recv(packets, packet.data(), packet.size(), 0) < 0) {
      std::perror("rnr_timer");
      return 1;
    }
    if (!is_rnr_nak(packet)) continue;
    std::printf("nak code=%d\n", packet[syndrome_at] & 0x1f);
    --left;
  }
}
