#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <utility>

namespace ibrelay::host {

/// A hash table from a verbs handle or an lkey to the library's record for it. Lookups take no
/// lock. They are safe during any change to another key, because nodes are only reused within their
/// bucket, and never freed or moved.
template <typename Value>
class HandleTable {
 public:
  constexpr HandleTable() = default;
  HandleTable(const HandleTable&) = delete;
  HandleTable& operator=(const HandleTable&) = delete;
  ~HandleTable() {
    for (Node* node : buckets_) {
      while (node != nullptr) delete std::exchange(node, node->next);
    }
  }

  [[nodiscard]] Value* find(std::uint64_t key) const noexcept {
    const Node* node = node_with(key, bucket_of(key));
    return node != nullptr ? node->value.load(std::memory_order_relaxed) : nullptr;
  }
  [[nodiscard]] Value* find(const void* handle) const noexcept { return find(key_of(handle)); }

  /// Null removes the entry.
  void set(std::uint64_t key, Value* value) {
    const std::scoped_lock lock(mutex_);
    const std::size_t bucket = bucket_of(key);
    Node* node = node_with(key, bucket);
    if (node == nullptr && value == nullptr) return;
    if (node == nullptr) node = node_with(vacant, bucket);
    if (node == nullptr) {
      node = new Node;
      node->next = buckets_[bucket].load(std::memory_order_relaxed);
      buckets_[bucket].store(node, std::memory_order_release);
    }
    node->value.store(value, std::memory_order_relaxed);
    node->key.store(value != nullptr ? key : vacant, std::memory_order_release);
  }
  void set(const void* handle, Value* value) { set(key_of(handle), value); }

 private:
  static constexpr unsigned bucket_bits = 12;
  static constexpr std::uint64_t vacant = UINT64_MAX;
  struct Node {
    std::atomic<std::uint64_t> key = vacant;
    std::atomic<Value*> value = nullptr;
    Node* next = nullptr;
  };

  static std::uint64_t key_of(const void* handle) {
    return reinterpret_cast<std::uintptr_t>(handle);
  }
  static std::size_t bucket_of(std::uint64_t key) {
    constexpr std::uint32_t golden_ratio = 0x9e3779b1;
    return static_cast<std::uint32_t>(key) * golden_ratio >> (32 - bucket_bits);
  }
  [[nodiscard]] Node* node_with(std::uint64_t key, std::size_t bucket) const noexcept {
    Node* node = buckets_[bucket].load(std::memory_order_acquire);
    while (node != nullptr && node->key.load(std::memory_order_acquire) != key) node = node->next;
    return node;
  }

  std::array<std::atomic<Node*>, std::size_t{1} << bucket_bits> buckets_{};
  std::mutex mutex_;
};

/// A table that is never destroyed, since other threads may still read it while the process exits.
template <typename Value>
union GlobalHandleTable {
  constexpr GlobalHandleTable() : entries() {}
  ~GlobalHandleTable() {}  // NOLINT(modernize-use-equals-default): that would delete it

  HandleTable<Value> entries;
};

}  // namespace ibrelay::host
