#pragma once

#include <infiniband/verbs.h>

#include <string_view>
#include <vector>

// The library is not linked with rdma-core. If it were, the system's copy would be loaded first, in
// place of a newer one that a program or a container brings. Python's wheels bring theirs under
// other names, such as libibverbs-1de1263b.so.1, so a process can even have several.
namespace ibrelay::preload {

/// The handles of the loaded libraries whose file names begin with `stem`, such as "libibverbs".
std::vector<void*> loaded_copies_of(std::string_view stem);

/// The one copy of rdma-core that the tunnel uses.
struct RdmaCore {
  /// The first call chooses the libibverbs that has listed `device`, or else the first that the
  /// program has loaded, and loads whatever is missing.
  static const RdmaCore& of_program(const ibv_device* device = nullptr);
  /// The libibverbs of that choice, if it has been made and is a renamed one. Otherwise null.
  static void* renamed_libibverbs();

  /// Throws std::runtime_error if either library could not be loaded, or is too old.
  void require() const;
  /// Whether a device was listed by another copy of libibverbs, so that this one cannot open it.
  [[nodiscard]] bool is_foreign(const ibv_device* device) const;

  void* libibverbs = nullptr;
  void* librdmacm = nullptr;
};

}  // namespace ibrelay::preload
