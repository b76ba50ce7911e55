// The files and system calls through which libibverbs finds a device and talks to its driver.

#include "pretend_card/kernel.hpp"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <filesystem>
#include <fstream>
#include <string>

#include "pretend_card/commands.hpp"

namespace ibrelay::pretend_card {
namespace {

namespace fs = std::filesystem;

/// The device files stand on this one.
constexpr const char* stand_in = "/dev/zero";
constexpr dev_t stand_in_number = 0x105;

const char* real_path_of(const char* path) {
  return std::string_view(path).starts_with("/dev/infiniband/uverbs") ? stand_in : path;
}

bool is_device_file(int descriptor) {
  struct stat file {};
  return fstat(descriptor, &file) == 0 && S_ISCHR(file.st_mode) && file.st_rdev == stand_in_number;
}

class SysfsTree {
 public:
  SysfsTree() : root_(fs::temp_directory_path() / "pretend_card.XXXXXX") {
    if (mkdtemp(root_.data()) == nullptr) throw std::runtime_error("cannot make " + root_);
    put("infiniband_verbs/abi_version", "6");
    add_device("uverbs0", first_name);
    add_device("uverbs1", second_name);
    setenv("SYSFS_PATH", root_.c_str(), 1);
  }
  SysfsTree(const SysfsTree&) = delete;
  ~SysfsTree() {
    std::error_code ignored;
    fs::remove_all(root_, ignored);
  }

 private:
  void put(const fs::path& name, std::string_view line) const {
    const fs::path path = fs::path(root_) / "class" / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << line << '\n';
  }
  void add_device(const std::string& file, const std::string& name) const {
    put("infiniband_verbs/" + file + "/abi_version", "1");
    put("infiniband_verbs/" + file + "/ibdev", name);
    put("infiniband_verbs/" + file + "/dev", "1:5");
    put("infiniband/" + name + "/node_type", "1: CA");
    put("infiniband/" + name + "/device/modalias",
        "pci:v000015B3d0000101Bsv000015B3sd00000007bc02sc07i00");
  }

  std::string root_;
};

void describe(mlx5dv_obj object, std::uint64_t type) {
  if (mlx5dv_init_obj(&object, type) != 0) throw std::runtime_error("mlx5dv_init_obj failed");
}

}  // namespace

void install_devices() { static const SysfsTree tree; }

mlx5dv_qp rings_of(ibv_qp* qp) {
  mlx5dv_qp rings{};
  describe({.qp = {qp, &rings}}, MLX5DV_OBJ_QP);
  return rings;
}

mlx5dv_cq ring_of(ibv_cq* cq) {
  mlx5dv_cq ring{};
  describe({.cq = {cq, &ring}}, MLX5DV_OBJ_CQ);
  return ring;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library chose the others
extern "C" {

/// This is stat(), which an old glibc defines inline.
int stat_of_stand_in(const char* path, struct stat* result) noexcept asm("stat");
int stat_of_stand_in(const char* path, struct stat* result) noexcept {
  return fstatat(AT_FDCWD, real_path_of(path), result, 0);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): what a fortified open() calls
int __open_2(const char* path, int flags) { return openat(AT_FDCWD, real_path_of(path), flags); }

int open(const char* path, int flags, ...) {
  std::va_list more;
  va_start(more, flags);
  const mode_t mode = (flags & (O_CREAT | O_TMPFILE)) != 0 ? va_arg(more, mode_t) : 0;
  va_end(more);
  return openat(AT_FDCWD, real_path_of(path), flags, mode);
}

/// Without netlink, libibverbs reads sysfs, and so cannot see a machine's real devices.
int socket(int domain, int type, int protocol) noexcept {
  if (domain != AF_NETLINK || protocol != NETLINK_RDMA) {
    return static_cast<int>(syscall(SYS_socket, domain, type, protocol));
  }
  errno = EPROTONOSUPPORT;
  return -1;
}

/// The card's registers become ordinary memory.
void* mmap(void* address, std::size_t length, int protection, int flags, int descriptor,
           off_t offset) noexcept {
  if (descriptor >= 0 && is_device_file(descriptor)) {
    flags = MAP_PRIVATE | MAP_ANONYMOUS;
    descriptor = -1;
    offset = 0;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel returns the address as an integer
  return reinterpret_cast<void*>(
      syscall(SYS_mmap, address, length, protection, flags, descriptor, offset));
}

/// libibverbs writes its commands if an ioctl fails with ENOTTY. qemu-user would give ENOSYS.
int ioctl(int descriptor, unsigned long request, ...) noexcept {
  std::va_list more;
  va_start(more, request);
  void* const argument = va_arg(more, void*);
  va_end(more);
  if (!is_device_file(descriptor))
    return static_cast<int>(syscall(SYS_ioctl, descriptor, request, argument));
  errno = ENOTTY;
  return -1;
}

ssize_t write(int descriptor, const void* bytes, std::size_t length) {
  if (!is_device_file(descriptor)) return syscall(SYS_write, descriptor, bytes, length);
  if (answer_command({static_cast<const std::byte*>(bytes), length})) {
    return static_cast<ssize_t>(length);
  }
  errno = EOPNOTSUPP;
  return -1;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace ibrelay::pretend_card
