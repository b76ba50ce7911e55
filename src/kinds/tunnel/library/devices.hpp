#pragma once

#include "kinds/tunnel/library/queue_pairs.hpp"

namespace ibrelay::host {

/// Implements the interposed verbs that query a device, register memory, and create QPs and CQs. It
/// hides the capabilities that a tunnel does not support, so that libraries choose plain verbs.
class Devices {
 public:
  Devices(Runtime& runtime, const PortViews& views, QueuePairs& qps)
      : runtime_(runtime), views_(views), qps_(qps) {}
  Devices(const Devices&) = delete;
  Devices& operator=(const Devices&) = delete;
  ~Devices();

  /// Takes over a context that has just been opened. If that fails, closes it and returns null.
  ibv_context* adopt(ibv_context* context);
  /// Call this before a context is closed.
  void release(ibv_context* context);

  static void mask_capabilities(ibv_device_attr& attributes);
  /// Rewrites a GID table's entry for the virtual subnet. Returns false if it must be hidden.
  bool rewrite_gid(ibv_context* context, ibv_gid_entry& entry) const;

  /// Registers the shadow MR for a region that has just been registered. If that fails, it
  /// deregisters the region and returns null.
  ibv_mr* add(ibv_mr* region, const Registration& registration);
  static int deregister(ibv_mr* region);
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes);
  // These two serve the extended verbs and their mlx5dv variants. `create` makes the real call.
  static ibv_qp* create_qp_with(ibv_context* context, ibv_qp_init_attr_ex& attributes,
                                const std::function<ibv_qp*()>& create);
  static ibv_cq_ex* create_cq_with(ibv_context* context, ibv_cq_init_attr_ex attributes,
                                   const std::function<ibv_cq_ex*(ibv_cq_init_attr_ex*)>& create);
  /// Whether an asynchronous event is about one of the library's own QPs.
  static bool is_internal_event(const ibv_async_event& event);

 private:
  struct Entry {
    Entry(Devices& its_owner, Runtime& runtime, ibv_context* context)
        : owner(its_owner), device(runtime, context) {}

    Devices& owner;
    Device device;
    // The extended verbs as the provider set them.
    decltype(verbs_context::query_port) query_port = nullptr;
    decltype(verbs_context::query_device_ex) query_device_ex = nullptr;
    decltype(verbs_context::create_qp_ex) create_qp_ex = nullptr;
    decltype(verbs_context::create_cq_ex) create_cq_ex = nullptr;
    std::atomic<bool> has_queues = false;
  };

  static Entry& entry_of(const ibv_context* context);
  static void wrap_extended_verbs(Entry& entry, verbs_context& verbs);
  static void remove_extended_verbs(verbs_context& verbs);
  static int query_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes,
                        std::size_t size);
  static int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input,
                             ibv_device_attr_ex* attributes, std::size_t size);
  static ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* attributes);
  static ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attributes);

  static GlobalHandleTable<Entry> contexts;

  Runtime& runtime_;
  const PortViews& views_;
  QueuePairs& qps_;
  std::mutex mutex_;
  std::map<const ibv_context*, Entry> entries_;
};

}  // namespace ibrelay::host
