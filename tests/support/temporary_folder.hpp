#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>

namespace ibrelay {

/// A new folder for a test's files, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    if (mkdtemp(path_.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), path_);
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  /// Makes or replaces a file in the folder.
  void add(const std::string& name, std::string_view bytes) const {
    std::ofstream(path_ + '/' + name, std::ios::binary) << bytes;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "ibrelay-test-XXXXXX";
};

}  // namespace ibrelay
