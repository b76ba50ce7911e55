#include "admin/server/socket_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <thread>
#include <vector>

#include <grp.h>
#include "admin/protocol/stream.hpp"

namespace ibrelay::admin {
namespace {

namespace fs = std::filesystem;

constexpr const char* system_folder = "/run/ibrelay";
constexpr const char* first_socket = "admin.sock";

std::optional<struct stat> entry_at(const fs::path& path) {
  struct stat entry {};
  return lstat(path.c_str(), &entry) == 0 ? std::optional(entry) : std::nullopt;
}

bool is_own_folder(const fs::path& path) {
  const auto entry = entry_at(path);
  return entry && S_ISDIR(entry->st_mode) && entry->st_uid == geteuid() &&
         (entry->st_mode & S_IWOTH) == 0;
}

/// Whether this process runs as the system service, whose group holds its operators. Only then may
/// the group use the socket, because another user's primary group may include everybody.
bool is_service() {
  const group* own = getgrgid(getegid());
  return own != nullptr && std::string_view(own->gr_name) == "ibrelay";
}

/// This user's default folders, the preferred one first.
std::vector<fs::path> default_folders() {
  if (geteuid() == 0 || is_own_folder(system_folder)) return {system_folder};
  std::vector<fs::path> folders;
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  if (runtime != nullptr && is_own_folder(runtime))
    folders.push_back(fs::path(runtime) / "ibrelay");
  folders.emplace_back(fmt::format("/tmp/ibrelay-{}", geteuid()));
  return folders;
}

/// Locks the socket's folder, so that of two relays that start together neither mistakes the
/// other's new socket for a stale one. Anyone who can read the folder can hold this lock, so the
/// wait for it is limited to 2 s.
os::Descriptor lock_folder_of(const std::string& path) {
  const int folder = open(fs::absolute(path).parent_path().c_str(), O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return {};
  for (int tries = 0; tries < 200 && flock(folder, LOCK_EX | LOCK_NB) != 0; ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return {folder, "open"};
}

os::Descriptor new_unix_socket() {
  return {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"};
}

void remove_if_stale(const std::string& path) {
  const auto entry = entry_at(path);
  if (!entry) return;
  if (!S_ISSOCK(entry->st_mode)) {
    throw Error("admin socket " + path, EEXIST, "it is not a socket; set admin_socket elsewhere");
  }
  if (connect_unix(new_unix_socket().get(), path) == ECONNREFUSED) unlink(path.c_str());
}

}  // namespace

SocketFile::SocketFile(std::string path) : path_(std::move(path)), socket_(new_unix_socket()) {
  const sockaddr_un address = unix_address(path_);
  const os::Descriptor lock = lock_folder_of(path_);
  remove_if_stale(path_);
  const mode_t usual_mask = umask(S_IXUSR | S_IRWXO | (is_service() ? S_IXGRP : S_IRWXG));
  const int bound = bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  umask(usual_mask);
  if (bound != 0 || listen(fd(), SOMAXCONN) != 0) {
    const int code = errno;
    throw Error("admin socket " + path_, code,
                code == EADDRINUSE ? "another program listens there; give each its own admin_socket"
                                   : "set admin_socket to a path in a folder this user can write");
  }
  if (const auto entry = entry_at(path_)) inode_ = entry->st_ino;
}

SocketFile::~SocketFile() {
  if (!socket_) return;
  if (const auto entry = entry_at(path_); entry && entry->st_ino == inode_) unlink(path_.c_str());
}

SocketFile SocketFile::at_default_path() {
  constexpr int max_relays = 64;
  const fs::path folder = default_folders().front();
  if (mkdir(folder.c_str(), S_IRWXU | S_IRGRP | S_IXGRP) != 0 && errno != EEXIST) {
    const int code = errno;
    throw Error("mkdir " + folder.string(), code, "set admin_socket");
  }
  if (folder != system_folder && !is_own_folder(folder)) {
    throw Error(folder.string(), EPERM, "others control this folder; set admin_socket");
  }
  for (int number = 1;; ++number) {
    try {
      return SocketFile(folder /
                        (number == 1 ? first_socket : fmt::format("admin-{}.sock", number)));
    } catch (const Error& error) {
      if (error.code() != EADDRINUSE || number == max_relays) throw;
    }
  }
}

std::string find_default_socket() {
  for (const fs::path& folder : default_folders()) {
    if (is_own_folder(folder) && entry_at(folder / first_socket)) return folder / first_socket;
  }
  return fs::path(system_folder) / first_socket;
}

}  // namespace ibrelay::admin
