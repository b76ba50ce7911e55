#pragma once

namespace ibrelay::model {

/// An eventfd that is readable for as long as a queue of events holds something.
class Signal {
 public:
  Signal();
  ~Signal() { close(); }
  Signal(const Signal&) = delete;

  static int open_count();

  [[nodiscard]] int fd() const { return fd_; }
  void set(bool raised);
  /// For a read that finds no event: sets errno, and objects if a real read would block.
  void refuse_read(const char* call);
  void close();

 private:
  int fd_;
  bool raised_ = false;
  bool nonblocking_ = false;
};

}  // namespace ibrelay::model
