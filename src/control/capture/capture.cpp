#include "control/capture/capture.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <system_error>
#include <utility>

#include "worker/datagram/datagram_lane.hpp"

namespace ibrelay::control {
namespace {

/// The most bytes that may wait for a slow disk. They are outside memory_limit.
constexpr std::int64_t most_unwritten_bytes = 32 << 20;

}  // namespace

Capture::Capture(std::string path, std::uint64_t size, os::Helper& writer, log::Log& log)
    : writer_(writer), file_(new File{std::move(path), size, log, most_unwritten_bytes}) {
  writer_.run([file = file_] { file->open(); }, [] {});
}

void Capture::add(const worker::Captured& datagram) {
  writer_.run(
      [file = file_, record = pcap_record(datagram, std::chrono::system_clock::now()),
       cost = worker::DatagramLane::capture_cost(datagram.completion)] {
        file->append(record);
        file->release_room(cost);
      },
      [] {});
}

/// Opens the file for appending, so that an earlier capture is never overwritten.
void Capture::File::open() {
  try {
    descriptor = os::Descriptor(
        ::open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK, 0600), "open");
  } catch (const Error& error) {
    return stop("cannot write capture", error.what());
  }
  const PcapBytes header = pcap_file_header();
  PcapBytes found(header.size());
  if (pread(descriptor.get(), found.data(), found.size(), 0) == 0) {
    append(header);
  } else if (found != header) {
    stop("cannot write capture", "the file holds something else; name a new one");
  }
}

void Capture::File::append(const PcapBytes& bytes) {
  if (descriptor.get() < 0) return;
  const off_t end = lseek(descriptor.get(), 0, SEEK_END);
  if (static_cast<std::uint64_t>(end) + bytes.size() > size) {
    return stop("capture full", "it has reached capture_size; traffic goes on");
  }
  errno = ENOSPC;  // A short write does not set errno.
  if (write(descriptor.get(), bytes.data(), bytes.size()) == std::ssize(bytes)) return;
  const std::string cause = std::generic_category().message(errno);
  const bool whole = ftruncate(descriptor.get(), end) == 0;
  stop("cannot write capture", whole ? cause : cause + "; its last record is cut short");
}

void Capture::File::release_room(std::int64_t cost) {
  if (descriptor.get() < 0) return;
  if (room.fetch_add(cost) > 0 || std::exchange(fell_behind, true)) return;
  log.warning("capture incomplete",
              {{"file", path}, {"detail", "datagrams come faster than they can be written"}});
}

void Capture::File::stop(std::string_view message, const std::string& detail) {
  room = 0;
  descriptor = {};
  log.warning(message, {{"file", path}, {"detail", detail}});
}

}  // namespace ibrelay::control
