#include "ibrelay/error.hpp"

#include <array>
#include <cerrno>
#include <system_error>

namespace ibrelay {
namespace {

struct Remedy {
  std::string_view call;
  int code;
  std::string_view advice;
};

constexpr std::string_view raise_memlock =
    "raise the locked-memory limit (ulimit -l, or LimitMEMLOCK= under systemd)";
constexpr std::string_view raise_open_files =
    "raise the limit on open files (ulimit -n, or LimitNOFILE= under systemd)";
constexpr std::string_view load_rdma_cm =
    "check that ibv_devices lists an RDMA device, and run modprobe rdma_ucm";
constexpr std::string_view not_an_rdma_port =
    "use an address on an RDMA port (rdma link lists the ports, ip address their addresses)";

constexpr std::array remedies{
    Remedy{"ibv_reg_mr", ENOMEM, raise_memlock},
    Remedy{"ibv_create_cq", ENOMEM, raise_memlock},
    Remedy{"ibv_create_qp", ENOMEM, raise_memlock},
    Remedy{"ibv_create_cq", EINVAL, "ask for no more entries than max_cqe in ibv_devinfo -v"},
    Remedy{"ibv_create_qp", EINVAL,
           "ask for shallower queues; a device may refuse even fewer than its max_qp_wr "
           "(ibv_devinfo -v)"},
    Remedy{"ibv_open_device", ENODEV, "use a name that ibv_devices lists"},
    Remedy{"ibv_open_device", EACCES, "give this user access to /dev/infiniband"},
    Remedy{"rdma_create_event_channel", ENODEV, load_rdma_cm},
    Remedy{"rdma_create_event_channel", ENOENT, load_rdma_cm},
    Remedy{"rdma_bind_addr", ENODEV, not_an_rdma_port},
    Remedy{"rdma_bind_addr", EADDRNOTAVAIL, "give this address to an RDMA port (ip address add)"},
    Remedy{"rdma_bind_addr", EADDRINUSE, "stop the other listener (rdma resource show cm_id)"},
    Remedy{"rdma_listen", EADDRINUSE, "stop the other listener (rdma resource show cm_id)"},
    Remedy{"rdma_bind_addr", EACCES, "use a port above 1023, or grant CAP_NET_BIND_SERVICE"},
    Remedy{"rdma_resolve_addr", ENODEV, not_an_rdma_port},
    Remedy{"rdma_resolve_addr", ENETUNREACH, "add a route to it through an RDMA port"},
    Remedy{"rdma_resolve_addr", ETIMEDOUT, "check that the host is up and answers ping"},
    Remedy{"rdma_resolve_addr", EHOSTUNREACH, "check that the host is up and answers ping"},
    Remedy{"rdma_resolve_addr", EADDRNOTAVAIL, not_an_rdma_port},
    Remedy{"rdma_resolve_route", ETIMEDOUT, "check that a subnet manager runs (sminfo)"},
    Remedy{"rdma_create_event_channel", EMFILE, raise_open_files},
    Remedy{"ibv_create_comp_channel", EMFILE, raise_open_files},
    Remedy{"epoll_create1", EMFILE, raise_open_files},
    Remedy{"ibv_create_srq_ex", ENOMEM, raise_memlock},
    Remedy{"ibv_open_qp", EINVAL, "name a live XRC receive QP, in a domain of the same file"},
};

std::string describe_failure(std::string_view call, int code, std::string_view advice) {
  for (const Remedy& remedy : remedies) {
    if (advice.empty() && remedy.call == call && remedy.code == code) advice = remedy.advice;
  }
  std::string text = std::string(call) + ": " + std::generic_category().message(code);
  if (!advice.empty()) text.append("; ").append(advice);
  return text;
}

}  // namespace

Error::Error(std::string_view call, int code, std::string_view remedy)
    : std::runtime_error(describe_failure(call, code, remedy)), code_(code) {}

}  // namespace ibrelay
