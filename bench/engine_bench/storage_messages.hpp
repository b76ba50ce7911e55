#pragma once

#include <array>
#include <cstring>
#include <string>
#include <vector>

#include "engine_bench/options.hpp"
#include "protocols/iser/format.hpp"
#include "protocols/protocol.hpp"
#include "protocols/xdr.hpp"

// One read or write of each storage protocol, and its reply, as Linux sends them. Each class has:
//
//   protocol              the name of the relay's adapter
//   private_data()        that of the client's connect request
//   request, reply        the two messages, with an id of zero
//   request_id, reply_id  where the id goes
//   request_key           where the request names the client's memory
namespace ibrelay::bench {

inline constexpr std::uint32_t client_key = 0xfeedface;
inline constexpr std::uint32_t client_memory = 0x10000000;

struct NvmeMessages {
  static constexpr std::string_view protocol = "nvme-of";
  static constexpr protocols::LittleEndian<std::uint16_t> request_id{2};
  static constexpr protocols::LittleEndian<std::uint16_t> reply_id{12};
  static constexpr protocols::LittleEndian<std::uint32_t> request_key{35};

  NvmeMessages(Transfer transfer, std::uint32_t size);
  /// Asks for the first I/O queue, as deep as the default settings allow.
  static std::vector<std::byte> private_data();

  std::array<std::byte, 64> request{};
  static constexpr std::array<std::byte, 16> reply{};
};

/// NFS 4.2, with AUTH_SYS. The id is the XID of the transport header.
struct NfsMessages {
  static constexpr std::string_view protocol = "nfs";
  static constexpr protocols::BigEndian<std::uint32_t> request_id{0};
  static constexpr protocols::BigEndian<std::uint32_t> reply_id{0};

  NfsMessages(Transfer transfer, std::uint32_t size);
  static std::vector<std::byte> private_data() { return {}; }

  protocols::BigEndian<std::uint32_t> request_key;
  std::string request;
  std::string reply;
};

/// A write has no immediate data.
struct IserMessages {
  static constexpr std::string_view protocol = "iser";
  static constexpr auto request_id = protocols::iser::pdu::tag;
  static constexpr auto reply_id = protocols::iser::pdu::tag;

  IserMessages(Transfer transfer, std::uint32_t size);
  static std::vector<std::byte> private_data();

  protocols::iser::U32 request_key;
  std::array<std::byte, protocols::iser::pdu::size> request{};
  std::array<std::byte, protocols::iser::pdu::size> reply{};
};

}  // namespace ibrelay::bench
