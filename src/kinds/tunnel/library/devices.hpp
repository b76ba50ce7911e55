#pragma once

#include "kinds/tunnel/library/queue_pairs.hpp"

namespace ibrelay::host {

/// Stands in for the verbs that describe a device, register memory on it and make QPs and CQs
/// there. It hides what a tunnel cannot carry, so that libraries choose plain verbs.
class Devices {
 public:
  Devices(Core& core, const PortViews& views, QueuePairs& qps)
      : core_(core), views_(views), qps_(qps) {}
  Devices(const Devices&) = delete;
  Devices& operator=(const Devices&) = delete;
  ~Devices();

  /// Takes over a context that has just been opened. If that fails, closes it and returns null.
  ibv_context* adopt(ibv_context* context);
  /// Before a context is closed.
  void release(ibv_context* context);

  static void disguise(ibv_device_attr& attributes);
  /// Puts a GID table's entry right. Returns false for one that the program must not see.
  bool disguise(ibv_context* context, ibv_gid_entry& entry) const;

  /// Gives a region that has just been registered its shadow. If that fails, it is deregistered.
  ibv_mr* add(ibv_mr* region, const Registration& registration);
  static int deregister(ibv_mr* region);
  ibv_qp* create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes);
  // For the extended verbs and their vendors' variants, where `create` makes the real call.
  static ibv_qp* create_qp_with(ibv_context* context, ibv_qp_init_attr_ex& attributes,
                                const std::function<ibv_qp*()>& create);
  static ibv_cq_ex* create_cq_with(ibv_context* context, const ibv_cq_init_attr_ex& attributes,
                                   const std::function<ibv_cq_ex*()>& create);
  /// Whether an asynchronous event is about one of the library's own QPs.
  static bool is_own(const ibv_async_event& event);

 private:
  struct Entry {
    Entry(Devices& its_owner, Core& core, ibv_context* context)
        : owner(its_owner), device(core, context) {}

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

  static LastingDirectory<Entry> directory;

  Core& core_;
  const PortViews& views_;
  QueuePairs& qps_;
  std::mutex mutex_;
  std::map<const ibv_context*, Entry> entries_;
};

}  // namespace ibrelay::host
