#include "kinds/tunnel/preload/symbols.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <string_view>

#include "kinds/tunnel/preload/rdma_core.hpp"

namespace ibrelay::preload {
namespace {

/// This bit marks every version of a symbol but the default one.
constexpr ElfW(Versym) hidden_version = 0x8000;

/// The table that an entry of an object's dynamic section points to, or null.
template <typename Entry>
const Entry* table_in(const link_map& object, ElfW(Sxword) tag) {
  for (const ElfW(Dyn)* entry = object.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != tag) continue;
    // The loader has relocated these pointers, except in the vDSO and on some architectures.
    const ElfW(Addr) pointer = entry->d_un.d_ptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF holds addresses as integers
    return reinterpret_cast<const Entry*>(pointer < object.l_addr ? pointer + object.l_addr
                                                                  : pointer);
  }
  return nullptr;
}

/// Looks the default version of a function up in an object's GNU hash table.
void* function_in(const link_map& object, std::string_view name) {
  struct HashTable {
    std::uint32_t buckets, first_symbol, filter_words, filter_shift;
  };
  const auto* table = table_in<HashTable>(object, DT_GNU_HASH);
  const auto* symbols = table_in<ElfW(Sym)>(object, DT_SYMTAB);
  const auto* strings = table_in<char>(object, DT_STRTAB);
  const auto* versions = table_in<ElfW(Versym)>(object, DT_VERSYM);
  if (table == nullptr || table->buckets == 0) return nullptr;
  const auto* buckets = reinterpret_cast<const std::uint32_t*>(
      reinterpret_cast<const ElfW(Addr)*>(table + 1) + table->filter_words);
  const std::uint32_t* chains = buckets + table->buckets;

  std::uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + static_cast<unsigned char>(letter);
  for (std::uint32_t index = buckets[hash % table->buckets]; index != 0; ++index) {
    const ElfW(Sym)& symbol = symbols[index];
    const bool is_old_version = versions != nullptr && (versions[index] & hidden_version) != 0;
    if (symbol.st_shndx != SHN_UNDEF && !is_old_version && name == strings + symbol.st_name) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): likewise
      return reinterpret_cast<void*>(object.l_addr + symbol.st_value);
    }
    const bool ends_chain = (chains[index - table->first_symbol] & 1) != 0;
    if (ends_chain) break;
  }
  return nullptr;
}

void* real_dlsym(void* handle, const char* name) {
  static const auto real = reinterpret_cast<decltype(&dlsym)>(next_without_dlsym("dlsym"));
  void* const found = real(handle, name);
  // Clear the error of a failed lookup, so that the program's dlerror() does not report it.
  dlerror();
  return found;
}

/// Before glibc 2.36, RTLD_NEXT finds the oldest version of a function. In libibverbs, that version
/// takes the structures of libibverbs 1.0.
void* default_version_of(void* function, const char* name) {
  Dl_info unused{};
  void* object = nullptr;
  if (dladdr1(function, &unused, &object, RTLD_DL_LINKMAP) == 0) return function;
  void* const found = function_in(*static_cast<const link_map*>(object), name);
  return found != nullptr ? found : function;
}

}  // namespace

void* next_without_dlsym(const char* name) {
  const link_map* object = _r_debug.r_map;
  while (object != nullptr && object->l_ld != _DYNAMIC) object = object->l_next;
  while (object != nullptr && (object = object->l_next) != nullptr) {
    if (void* const found = function_in(*object, name)) return found;
  }
  return nullptr;
}

void* symbol_in(void* library, const char* name) {
  return library != nullptr ? real_dlsym(library, name) : nullptr;
}

void* next(const char* name) {
  if (void* const found = real_dlsym(RTLD_NEXT, name)) return default_version_of(found, name);
  const RdmaCore& core = RdmaCore::of_program();
  return symbol_in(std::string_view(name).starts_with('r') ? core.librdmacm : core.libibverbs,
                   name);
}

}  // namespace ibrelay::preload
