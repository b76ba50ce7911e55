// Intercepts the commands that librdmacm writes to the kernel, and rewrites those that concern a
// peer on the other fabric.
//
// Interposing librdmacm's functions would not be enough. Synchronous ids and rsockets call them
// from inside librdmacm, and such calls cannot be interposed where it is linked with
// -Bsymbolic-functions, as on Ubuntu. But each of those functions ends in a write().

#include <linux/in6.h>
#include <linux/socket.h>
#include <rdma/ib_user_sa.h>
#include <rdma/ib_user_verbs.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "kinds/tunnel/preload/process.hpp"

// The kernel's header defines some of the same names as librdmacm's.
namespace kernel {
#include <rdma/rdma_user_cm.h>
}

namespace ibrelay::preload {
namespace {

using Header = kernel::rdma_ucm_cmd_hdr;

/// The commands below are no longer than this.
constexpr std::size_t longest_command = 512;

template <typename Response>
Response& response_at(std::uint64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): commands carry addresses as integers
  return *reinterpret_cast<Response*>(address);
}

template <typename Storage>
std::optional<Address> ip_address_in(const Storage& storage) {
  const auto* address = reinterpret_cast<const sockaddr*>(&storage);
  if (address->sa_family != AF_INET && address->sa_family != AF_INET6) return std::nullopt;
  return Address(address);
}

/// Returns the size of the address.
template <typename Storage>
std::uint16_t store(const Address& address, Storage& storage) {
  const std::uint16_t size =
      address.family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  storage = {};
  std::memcpy(&storage, address.get(), size);
  return size;
}

ibv_ah_attr path_in(const ib_uverbs_ah_attr& given) {
  ibv_ah_attr path{.grh = {.sgid_index = given.grh.sgid_index}, .dlid = given.dlid};
  std::ranges::copy(given.grh.dgid, path.grh.dgid.raw);
  return path;
}

void store_path(const ibv_ah_attr& path, ib_uverbs_ah_attr& given) {
  given.dlid = path.dlid;
  given.grh.sgid_index = path.grh.sgid_index;
  std::ranges::copy(path.grh.dgid.raw, given.grh.dgid);
}

bool is_event_channel(int descriptor) {
  static const dev_t channels = [] {
    const host::InternalCall internal;
    struct stat status {};
    if (rdma_event_channel* channel = rdma_create_event_channel()) {
      fstat(channel->fd, &status);
      rdma_destroy_event_channel(channel);
    }
    return status.st_rdev;
  }();
  struct stat status {};
  return fstat(descriptor, &status) == 0 && S_ISCHR(status.st_mode) && status.st_rdev == channels;
}

/// One command on its way to the kernel. Each function that returns an int returns an errno value.
class CmCommand {
 public:
  CmCommand(host::Process& process, int channel, std::span<const std::byte> bytes)
      : calls_(process.calls), views_(process.views), channel_(channel), size_(bytes.size()) {
    std::ranges::copy(bytes, bytes_.begin());
  }

  int run() {
    switch (reinterpret_cast<const Header&>(bytes_).cmd) {
      case kernel::RDMA_USER_CM_CMD_CREATE_ID: return create_id(body<kernel::rdma_ucm_create_id>());
      case kernel::RDMA_USER_CM_CMD_RESOLVE_IP: return resolve(body<kernel::rdma_ucm_resolve_ip>());
      case kernel::RDMA_USER_CM_CMD_RESOLVE_ADDR:
        return resolve(body<kernel::rdma_ucm_resolve_addr>());
      case kernel::RDMA_USER_CM_CMD_SET_OPTION:
        return set_option(body<kernel::rdma_ucm_set_option>());
      case kernel::RDMA_USER_CM_CMD_QUERY: return query(body<kernel::rdma_ucm_query>());
      case kernel::RDMA_USER_CM_CMD_QUERY_ROUTE: return query_route(body<kernel::rdma_ucm_query>());
      case kernel::RDMA_USER_CM_CMD_CONNECT: return connect(body<kernel::rdma_ucm_connect>());
      case kernel::RDMA_USER_CM_CMD_GET_EVENT: return get_event(body<kernel::rdma_ucm_get_event>());
      case kernel::RDMA_USER_CM_CMD_INIT_QP_ATTR:
        return init_qp_attr(body<kernel::rdma_ucm_init_qp_attr>());
      case kernel::RDMA_USER_CM_CMD_DESTROY_ID:
        calls_.forget(body<kernel::rdma_ucm_destroy_id>().id);
        return pass_on();
      default: return pass_on();
    }
  }

 private:
  template <typename Body>
  Body& body() {
    static_assert(sizeof(Header) + sizeof(Body) <= longest_command);
    return reinterpret_cast<Body&>(bytes_[sizeof(Header)]);
  }
  [[nodiscard]] int write_bytes(const void* bytes, std::size_t size) const {
    return IBRELAY_REAL(write)(channel_, bytes, size) < 0 ? errno : 0;
  }
  [[nodiscard]] int pass_on() const { return write_bytes(bytes_.data(), size_); }
  template <typename Body>
  [[nodiscard]] int issue(std::uint32_t command, const Body& body,
                          std::uint16_t response_size = 0) const {
    const struct {
      Header header;
      Body body;
    } whole{{command, sizeof(Body), response_size}, body};
    return write_bytes(&whole, sizeof(whole));
  }

  /// Queries an id's real addresses and port. All are empty if the query fails.
  [[nodiscard]] kernel::rdma_ucm_query_addr_resp addresses_of(std::uint32_t id) const {
    kernel::rdma_ucm_query_addr_resp response{.ibdev_index = UINT32_MAX};
    std::ignore = issue(kernel::RDMA_USER_CM_CMD_QUERY,
                        kernel::rdma_ucm_query{reinterpret_cast<std::uintptr_t>(&response), id,
                                               kernel::RDMA_USER_CM_QUERY_ADDR},
                        sizeof(response));
    return response;
  }
  [[nodiscard]] const host::PortView* view_of(std::uint32_t id) const {
    const kernel::rdma_ucm_query_addr_resp found = addresses_of(id);
    return views_.find(found.node_guid, static_cast<int>(found.ibdev_index), found.port_num);
  }

  int create_id(const kernel::rdma_ucm_create_id& command) {
    if (const int code = pass_on()) return code;
    calls_.add(response_at<kernel::rdma_ucm_create_id_resp>(command.response).id, command.ps);
    return 0;
  }

  template <typename Resolve>
  int resolve(Resolve& command) {
    std::optional<Address> destination = ip_address_in(command.dst_addr);
    if (!destination) return pass_on();
    const std::optional<Address> bound = ip_address_in(addresses_of(command.id).src_addr);
    const std::optional<Address> given = bound ? bound : ip_address_in(command.src_addr);
    Address source = given.value_or(Address());
    if (const int code = calls_.redirect(command.id, source, *destination)) return code;
    [[maybe_unused]] const std::uint16_t size = store(*destination, command.dst_addr);
    if constexpr (requires { command.dst_size; }) command.dst_size = size;
    if (!given && source.family() != AF_UNSPEC) {
      store(source, command.src_addr);
      if constexpr (requires { command.src_size; }) command.src_size = size;
    }
    return pass_on();
  }

  /// A path that ibacm or the program supplies leads to the peer's address, and not to the relay.
  /// So it is replaced with the kernel's own route lookup, which ends with the same event.
  int set_option(const kernel::rdma_ucm_set_option& command) {
    constexpr std::uint32_t timeout_ms = 2000;
    if (command.level != RDMA_OPTION_IB || !calls_.peer_of(command.id)) return pass_on();
    return issue(kernel::RDMA_USER_CM_CMD_RESOLVE_ROUTE,
                 kernel::rdma_ucm_resolve_route{command.id, timeout_ms});
  }

  // Both queries fail for a connect request of another job. librdmacm then rejects the request and
  // fetches the next event, so the program never sees it.

  int query(const kernel::rdma_ucm_query& command) {
    if (const int code = calls_.is_foreign(command.id) ? ECONNREFUSED : pass_on()) return code;
    const std::optional<Address> peer = calls_.peer_of(command.id);
    if (!peer || command.option != kernel::RDMA_USER_CM_QUERY_ADDR) return 0;
    auto& response = response_at<kernel::rdma_ucm_query_addr_resp>(command.response);
    response.dst_size = store(*peer, response.dst_addr);
    return 0;
  }

  int query_route(const kernel::rdma_ucm_query& command) {
    if (const int code = calls_.is_foreign(command.id) ? ECONNREFUSED : pass_on()) return code;
    if (const std::optional<Address> peer = calls_.peer_of(command.id)) {
      store(*peer, response_at<kernel::rdma_ucm_query_route_resp>(command.response).dst_addr);
    }
    return 0;
  }

  int connect(const kernel::rdma_ucm_connect& command) {
    if (const std::optional<Address> source = ip_address_in(addresses_of(command.id).src_addr)) {
      calls_.announce_connect(command.id, *source);
    }
    return pass_on();
  }

  int get_event(const kernel::rdma_ucm_get_event& command) {
    if (const int code = pass_on()) return code;
    auto& response = response_at<kernel::rdma_ucm_event_resp>(command.response);
    kernel::rdma_ucm_conn_param& parameters = response.param.conn;
    if (response.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      calls_.identify(response.id, parameters.qp_num,
                      ip_address_in(addresses_of(response.id).dst_addr).value_or(Address()));
    } else if (response.event == RDMA_CM_EVENT_ESTABLISHED &&
               calls_.is_for_datagrams(response.id)) {
      ibv_ah_attr path = path_in(response.param.ud.ah_attr);
      if (const host::PortView* view = view_of(response.id)) view->make_virtual(path);
      store_path(path, response.param.ud.ah_attr);
    } else {
      rdma_cm_event event{
          .event = static_cast<rdma_cm_event_type>(response.event),
          .status = static_cast<int>(response.status),
          .param = {.conn = {parameters.private_data, parameters.private_data_len}}};
      calls_.translate_event(response.id, event);
      response.event = event.event;
      response.status = static_cast<std::uint32_t>(event.status);
    }
    return 0;
  }

  int init_qp_attr(const kernel::rdma_ucm_init_qp_attr& command) {
    if (const int code = pass_on()) return code;
    auto& response = response_at<ib_uverbs_qp_attr>(command.response);
    ibv_qp_attr attributes{.dest_qp_num = response.dest_qp_num,
                           .ah_attr = path_in(response.ah_attr),
                           .pkey_index = response.pkey_index};
    calls_.translate_qp_attributes(command.id, view_of(command.id), attributes,
                                   static_cast<int>(response.qp_attr_mask));
    store_path(attributes.ah_attr, response.ah_attr);
    response.pkey_index = attributes.pkey_index;
    return 0;
  }

  host::Calls& calls_;
  const host::PortViews& views_;
  int channel_;
  std::size_t size_;
  /// A writable copy of the command. It is padded with zeros, since an older librdmacm writes
  /// shorter commands.
  alignas(std::uint64_t) std::array<std::byte, longest_command> bytes_{};
};

/// A first test that makes no system call, since every write() of the program passes through it.
bool looks_like_command(const void* bytes, std::size_t size) {
  if (size <= sizeof(Header) || size > longest_command || size % 4 != 0) return false;
  Header header{};
  std::memcpy(&header, bytes, sizeof(header));
  return header.cmd <= kernel::RDMA_USER_CM_CMD_JOIN_MCAST && header.in == size - sizeof(header);
}

}  // namespace
}  // namespace ibrelay::preload

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" ssize_t write(int descriptor, const void* bytes, size_t size) {
  using namespace ibrelay::preload;
  ibrelay::host::Process* const process = tunnel();
  if (process == nullptr || !looks_like_command(bytes, size) || !is_event_channel(descriptor)) {
    return IBRELAY_REAL(write)(descriptor, bytes, size);
  }
  const int code =
      CmCommand(*process, descriptor, {static_cast<const std::byte*>(bytes), size}).run();
  if (code == 0) return static_cast<ssize_t>(size);
  errno = code;
  return -1;
}
