#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/log/log.hpp"
#include "base/os/helper.hpp"
#include "control/capture/pcap.hpp"

namespace ibrelay::control {

/// A route's capture file. A helper thread adds to it until it has reached its size.
class Capture {
 public:
  Capture(std::string path, std::uint64_t size, os::Helper& writer, log::Log& log);

  void add(const worker::Captured& datagram);
  /// The bytes left for datagrams that wait to be written. Workers copy datagrams only while it is
  /// positive.
  [[nodiscard]] std::shared_ptr<std::atomic<std::int64_t>> room() const {
    return {file_, &file_->room};
  }

 private:
  struct File {
    void open();
    void append(const PcapBytes& bytes);
    void release_room(std::int64_t cost);
    void stop(std::string_view message, const std::string& detail);

    std::string path;
    std::uint64_t size;
    log::Log& log;
    std::atomic<std::int64_t> room;
    os::Descriptor descriptor;
    bool fell_behind = false;
  };

  os::Helper& writer_;
  std::shared_ptr<File> file_;
};

}  // namespace ibrelay::control
