#include "kinds/tunnel/preload/rdma_core.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <stdexcept>
#include <string>

#include "kinds/tunnel/preload/symbols.hpp"

namespace ibrelay::preload {
namespace {

constinit std::atomic<void*> chosen_renamed_copy = nullptr;

std::string path_of(void* library) {
  link_map* object = nullptr;
  return dlinfo(library, RTLD_DI_LINKMAP, &object) == 0 ? object->l_name : "";
}

bool has_listed(void* libibverbs, const ibv_device* device) {
  const auto get_list = reinterpret_cast<decltype(&ibv_get_device_list)>(
      symbol_in(libibverbs, "ibv_get_device_list"));
  const auto free_list = reinterpret_cast<decltype(&ibv_free_device_list)>(
      symbol_in(libibverbs, "ibv_free_device_list"));
  int count = 0;
  ibv_device** const list = get_list != nullptr ? get_list(&count) : nullptr;
  if (list == nullptr) return false;
  const bool has_it =
      std::ranges::count(std::span(list, static_cast<std::size_t>(count)), device) != 0;
  free_list(list);
  return has_it;
}

void* choose_libibverbs(const ibv_device* device) {
  const std::vector<void*> copies = loaded_copies_of("libibverbs");
  if (copies.empty()) return dlopen("libibverbs.so.1", RTLD_LAZY);
  if (copies.size() == 1 || device == nullptr) return copies.front();
  const auto found =
      std::ranges::find_if(copies, [&](void* each) { return has_listed(each, device); });
  return found != copies.end() ? *found : copies.front();
}

RdmaCore load(const ibv_device* device) {
  RdmaCore core{choose_libibverbs(device)};
  if (core.libibverbs == nullptr) return core;
  const std::string path = path_of(core.libibverbs);
  const std::size_t name = path.rfind('/') + 1;
  if (!path.substr(name).starts_with("libibverbs.so")) {
    // A librdmacm that was linked with the system's copy must call this one.
    chosen_renamed_copy = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
  }
  // The librdmacm beside that libibverbs comes before the system's, since the program may ask for
  // it later, and would then be given whichever is loaded.
  const std::vector<void*> copies = loaded_copies_of("librdmacm");
  core.librdmacm = copies.empty() ? nullptr : copies.front();
  for (const std::string& folder : {path.substr(0, name), std::string()}) {
    if (core.librdmacm == nullptr)
      core.librdmacm = dlopen((folder + "librdmacm.so.1").c_str(), RTLD_LAZY);
  }
  return core;
}

}  // namespace

std::vector<void*> loaded_copies_of(std::string_view stem) {
  std::vector<std::string> paths;
  const auto add_path = [](dl_phdr_info* object, std::size_t /*size*/, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(object->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add_path, &paths);
  std::vector<void*> copies;
  for (const std::string& path : paths) {
    if (!path.substr(path.rfind('/') + 1).starts_with(stem)) continue;
    if (void* const copy = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD)) copies.push_back(copy);
  }
  return copies;
}

const RdmaCore& RdmaCore::of_program(const ibv_device* device) {
  static const RdmaCore core = load(device);
  return core;
}

void* RdmaCore::renamed_libibverbs() { return chosen_renamed_copy; }

void RdmaCore::require() const {
  if (libibverbs == nullptr || librdmacm == nullptr) {
    throw std::runtime_error(std::string("a tunnel needs ") +
                             (libibverbs == nullptr ? "libibverbs" : "librdmacm") +
                             ".so.1, which cannot be loaded; install it where this program runs");
  }
  // This is the newest function that the library calls of its own accord.
  if (symbol_in(libibverbs, "_ibv_query_gid_table") == nullptr) {
    throw std::runtime_error("a tunnel needs rdma-core 33 or newer, and " + path_of(libibverbs) +
                             " is older; update it where this program runs");
  }
}

bool RdmaCore::is_foreign(const ibv_device* device) const {
  return loaded_copies_of("libibverbs").size() > 1 && !has_listed(libibverbs, device);
}

}  // namespace ibrelay::preload
