#include "ibrelay/completions.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <string>

namespace ibrelay {
namespace {

struct StatusMeaning {
  ibv_wc_status status;
  int code;
  std::string_view advice;
};

constexpr std::string_view post_larger_receives = "post receives as large as the largest message";

constexpr std::array status_meanings{
    StatusMeaning{IBV_WC_WR_FLUSH_ERR, ECONNRESET, "the connection had ended"},
    StatusMeaning{IBV_WC_LOC_LEN_ERR, EMSGSIZE, post_larger_receives},
    StatusMeaning{IBV_WC_LOC_QP_OP_ERR, EMSGSIZE, post_larger_receives},
    StatusMeaning{IBV_WC_LOC_PROT_ERR, EFAULT,
                  "use memory registered in this connection's domain, with local write access"},
    StatusMeaning{IBV_WC_REM_INV_REQ_ERR, EREMOTEIO,
                  "the message may exceed the peer's receive, or the peer forbids this operation"},
    StatusMeaning{IBV_WC_REM_OP_ERR, EREMOTEIO, "the message may exceed the peer's receive"},
    StatusMeaning{IBV_WC_REM_ACCESS_ERR, EACCES,
                  "use a handle from this connection's peer, registered with the access needed; "
                  "a relay carries one-sided operations only in a tunnel"},
    StatusMeaning{IBV_WC_RETRY_EXC_ERR, ETIMEDOUT, "check the link, and that the peer still runs"},
    StatusMeaning{IBV_WC_RNR_RETRY_EXC_ERR, ETIMEDOUT,
                  "the peer must post receives sooner, or set rnr_retry_count to 7"},
};

int entries_for(std::uint32_t depth) {
  return static_cast<int>(std::clamp<std::uint32_t>(depth, 1, std::numeric_limits<int>::max()));
}

}  // namespace

Error completion_error(std::string_view call, ibv_wc_status status) {
  const std::string cause = ibv_wc_status_str(status);
  const auto* meaning = std::ranges::find(status_meanings, status, &StatusMeaning::status);
  if (meaning == status_meanings.end()) return {call, EIO, cause + ": see the kernel's log"};
  return {call, meaning->code, cause + ": " + std::string(meaning->advice)};
}

namespace detail {

void throw_error(const char* call, int code) {
  switch (code) {
    case ENOBUFS: throw Error(call, code, "the queue is full: poll its completions first");
    case EMSGSIZE: throw Error(call, code, "one request carries at most 2 GiB");
    case EINVAL: throw Error(call, code, "connect or accept first, and check the request");
    default: throw Error(call, code);
  }
}

CountedQueue::CountedQueue(const CompletionChannel& channel, std::uint32_t depth)
    : queue_(channel->context, entries_for(depth), channel.get()), depth_(depth), room_(depth) {}

void CountedQueue::arm() const {
  if (const int code = ibv_req_notify_cq(get(), 0)) throw Error("ibv_req_notify_cq", code);
}

}  // namespace detail
}  // namespace ibrelay
