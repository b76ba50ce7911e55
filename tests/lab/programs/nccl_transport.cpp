// Usage: nccl_transport LIBRARY OFFSET [SERVER]
//
// Drives NCCL's own IB transport on host memory, as NCCL's proxy thread does, and checks what
// arrives in each direction. Only NCCL's collectives need a GPU. The library does not export the
// transport's table of functions, so OFFSET is what nm prints for `ncclNetIb`.

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "support/rendezvous.hpp"

namespace {

/// The start of version 12 of the interface that NCCL publishes for network plugins.
struct Transport {
  const char* name;
  int (*init)(void** context, std::uint64_t id, int* traffic_class, void* log, void* profile);
  int (*devices)(int* count);
  void* get_properties;
  int (*listen)(void* context, int device, void* handle, void** listener);
  int (*connect)(void* context, int device, void* handle, void** sender, void** offload);
  int (*accept)(void* listener, void** receiver, void** offload);
  int (*reg_mr)(void* connection, void* data, std::size_t size, int type, void** region);
  void* reg_mr_dma_buf;
  int (*dereg_mr)(void* connection, void* region);
  int (*isend)(void* sender, void* data, std::size_t size, int tag, void* region, void* profile,
               void** request);
  int (*irecv)(void* receiver, int count, void** data, std::size_t* sizes, int* tags,
               void** regions, void** profiles, void** request);
  void* iflush;
  int (*test)(void* request, int* done, int* sizes);
  int (*close_send)(void* sender);
  int (*close_recv)(void* receiver);
  int (*close_listen)(void* listener);
};

constexpr int host_memory = 1;
/// How many messages are in flight each way, which is also the most that one receive can group.
constexpr std::size_t slots = 8;
constexpr std::size_t slot_size = 1 << 20;

void expect(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void call(int result, const char* function) {
  if (result != 0) throw std::runtime_error(fmt::format("{} returned {}", function, result));
}

void let_others_run() { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }

const Transport& load_transport(const char* path, std::uintptr_t offset) {
  void* const library = dlopen(path, RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  link_map* map = nullptr;
  expect(dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0, "dlinfo");
  // NOLINTNEXTLINE(performance-no-int-to-ptr): ELF holds addresses as integers
  const auto& transport = *reinterpret_cast<const Transport*>(map->l_addr + offset);
  expect(std::strcmp(transport.name, "IB") == 0, "the offset is not that of ncclNetIb");
  return transport;
}

/// A connection each way between two processes, which take the same steps.
class Peer {
 public:
  Peer(const Transport& transport, const char* server)
      : transport_(transport), rendezvous_(server, 18603), is_server_(server == nullptr) {
    void* context = nullptr;
    int traffic_class = -1;
    call(transport_.init(&context, 0, &traffic_class, nullptr, nullptr), "init");
    int devices = 0;
    call(transport_.devices(&devices), "devices");
    expect(devices > 0, "NCCL found no device");
    connect(context);
    call(transport_.reg_mr(sender_, sent_.data(), slots * slot_size, host_memory, &sent_region_),
         "regMr");
    call(transport_.reg_mr(receiver_, received_.data(), slots * slot_size, host_memory,
                           &received_region_),
         "regMr");
  }

  /// Sends and receives `slots` messages of that size. Each receive is for `group` of them.
  void exchange(std::size_t size, std::size_t group) {
    ++round_;
    fill(sent_, is_server_);
    std::ranges::fill(received_, 0);
    std::vector<void*> receives;
    std::vector<void*> sends;
    receives.reserve(slots);
    sends.reserve(slots);
    for (std::size_t slot = 0; slot < slots; slot += group)
      receives.push_back(receive(slot, group));
    for (std::size_t slot = 0; slot < slots; ++slot) sends.push_back(send(slot, size));
    for (void* const request : sends) await(request, 1, size);
    for (void* const request : receives) await(request, group, size);
    check(size);
  }

  void close() {
    rendezvous_.meet();
    call(transport_.dereg_mr(sender_, sent_region_), "deregMr");
    call(transport_.dereg_mr(receiver_, received_region_), "deregMr");
    call(transport_.close_send(sender_), "closeSend");
    call(transport_.close_recv(receiver_), "closeRecv");
  }

 private:
  using Memory = std::vector<std::uint32_t>;
  static constexpr std::size_t slot_words = slot_size / sizeof(Memory::value_type);

  void connect(void* context) {
    alignas(std::uint64_t) std::array<char, 128> handle{};
    void* listener = nullptr;
    call(transport_.listen(context, 0, handle.data(), &listener), "listen");
    handle = rendezvous_.trade(handle);
    while (sender_ == nullptr || receiver_ == nullptr) {
      void* offload = nullptr;
      if (sender_ == nullptr) {
        call(transport_.connect(context, 0, handle.data(), &sender_, &offload), "connect");
      }
      if (receiver_ == nullptr) call(transport_.accept(listener, &receiver_, &offload), "accept");
      let_others_run();
    }
    call(transport_.close_listen(listener), "closeListen");
  }

  /// Every word differs by its place, its round and its sender.
  void fill(Memory& memory, bool from_server) const {
    std::iota(memory.begin(), memory.end(), (round_ << 24) + (from_server ? 1U << 23 : 0) + round_);
  }

  void* receive(std::size_t first_slot, std::size_t count) {
    std::array<void*, slots> data{};
    std::array<std::size_t, slots> sizes{};
    std::array<int, slots> tags{};
    std::array<void*, slots> regions{};
    std::array<void*, slots> profiles{};
    for (std::size_t index = 0; index < count; ++index) {
      data[index] = &received_[(first_slot + index) * slot_words];
      sizes[index] = slot_size;
      tags[index] = static_cast<int>(first_slot + index);
      regions[index] = received_region_;
    }
    void* request = nullptr;
    call(transport_.irecv(receiver_, static_cast<int>(count), data.data(), sizes.data(),
                          tags.data(), regions.data(), profiles.data(), &request),
         "irecv");
    expect(request != nullptr, "irecv had no room");
    return request;
  }

  /// NCCL takes a send only once the receiver has written where it must go.
  void* send(std::size_t slot, std::size_t size) {
    for (void* request = nullptr;; let_others_run()) {
      call(transport_.isend(sender_, &sent_[slot * slot_words], size, static_cast<int>(slot),
                            sent_region_, nullptr, &request),
           "isend");
      if (request != nullptr) return request;
    }
  }

  void await(void* request, std::size_t count, std::size_t size) const {
    std::array<int, slots> sizes{};
    for (int done = 0; done == 0; let_others_run()) {
      call(transport_.test(request, &done, sizes.data()), "test");
    }
    for (std::size_t index = 0; index < count; ++index) {
      expect(std::cmp_equal(sizes[index], size), "a message has the wrong size");
    }
  }

  void check(std::size_t size) const {
    Memory expected(received_.size());
    fill(expected, !is_server_);
    for (std::size_t slot = 0; slot < slots; ++slot) {
      std::memset(reinterpret_cast<char*>(&expected[slot * slot_words]) + size, 0,
                  slot_size - size);
    }
    expect(received_ == expected, "a message has the wrong contents");
  }

  const Transport& transport_;
  lab::Rendezvous rendezvous_;
  bool is_server_;
  std::uint32_t round_ = 0;
  Memory sent_ = Memory(slots * slot_words);
  Memory received_ = Memory(slots * slot_words);
  void* sender_ = nullptr;
  void* receiver_ = nullptr;
  void* sent_region_ = nullptr;
  void* received_region_ = nullptr;
};

}  // namespace

int main(int count, char** arguments) try {
  expect(count == 3 || count == 4, "usage: nccl_transport LIBRARY OFFSET [SERVER]");
  Peer peer(load_transport(arguments[1], std::stoull(arguments[2], nullptr, 16)), arguments[3]);
  std::size_t bytes = 0;
  // Above 8 KiB on InfiniBand, NCCL sends the data and the immediate value in separate writes.
  for (const std::size_t size : {0UL, 1UL, 8192UL, 100'001UL, slot_size}) {
    for (const std::size_t group : {1UL, slots}) {
      peer.exchange(size, group);
      bytes += slots * size;
    }
  }
  peer.close();
  fmt::print("checked bytes={}\n", bytes);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "nccl_transport: %s\n", error.what());
  return 1;
}
