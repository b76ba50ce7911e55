#pragma once

#include <cerrno>
#include <memory>
#include <string_view>

#include "ibrelay/error.hpp"

namespace ibrelay {

/// The move-only owner of one verbs or rdma_cm object. get() and -> reach the raw handle.
template <typename Object, auto destroy>
class Handle {
 public:
  Handle() = default;

  [[nodiscard]] Object* get() const noexcept { return object_.get(); }
  Object* operator->() const noexcept { return object_.get(); }
  explicit operator bool() const noexcept { return object_ != nullptr; }

 protected:
  /// Takes the result of `call`, which is null with errno set if it failed.
  Handle(Object* object, std::string_view call) : object_(object) {
    if (object == nullptr) throw Error(call, errno);
  }
  /// Gives up the object without destroying it.
  Object* release() noexcept { return object_.release(); }

 private:
  struct Destroy {
    void operator()(Object* object) const noexcept { destroy(object); }
  };
  std::unique_ptr<Object, Destroy> object_;
};

/// The owner of an object that has no class of its own here:
///   Owner<ibv_flow, ibv_destroy_flow> flow(ibv_create_flow(pair, &rule), "ibv_create_flow");
template <typename Object, auto destroy>
class Owner : public Handle<Object, destroy> {
 public:
  Owner() = default;
  Owner(Object* object, std::string_view call) : Handle<Object, destroy>(object, call) {}
};

}  // namespace ibrelay
