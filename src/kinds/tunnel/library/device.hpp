#pragma once

#include "kinds/tunnel/library/regions.hpp"
#include "kinds/tunnel/library/runtime.hpp"

namespace ibrelay::host {

class Companion;

/// Replaces the provider's post functions for one QP.
class QpOps {
 public:
  virtual ~QpOps() = default;
  virtual int post_send(ibv_send_wr* request, ibv_send_wr** bad_wr) = 0;
  /// Whether so many requests would fit in the send queue, as far as the library knows.
  [[nodiscard]] virtual bool has_room_for(std::size_t /*count*/) const { return true; }
  /// Only a datagram QP's receives come here.
  virtual int post_recv(ibv_recv_wr* /*request*/, ibv_recv_wr** /*refused*/) { return EINVAL; }
};

/// One open context of the program.
///
/// Posting and polling are inline calls through the context's table of operations. The table is
/// patched only when a QP first needs it, so a program whose peers are all on its own fabric has no
/// overhead.
class Device {
 public:
  /// Throws Error.
  Device(Runtime& its_runtime, ibv_context* its_context);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  /// Null for a context that the library has not seen opened.
  static Device* find(const ibv_context* context);

  /// Redirects a QP's posts to `ops` or, if that is null, back to the provider.
  void intercept(const ibv_qp* qp, QpOps* ops);
  /// Makes every QP's sends pass through the library, which mends UCX's fences.
  void intercept_sends() const;
  static QpOps* ops_of(const ibv_qp* qp);

  Runtime& runtime;
  ibv_context* const context;
  /// The operations as the provider set them.
  const ibv_context_ops provider;
  ibv_device_attr limits{};
  Regions regions;
  /// These are guarded by the runtime's lock.
  std::set<Companion*> companions;
};

}  // namespace ibrelay::host
