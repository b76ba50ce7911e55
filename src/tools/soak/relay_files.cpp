#include "tools/soak/relay_files.hpp"

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

#include "ibrelay/error.hpp"
#include "kinds/tunnel/wire/keys.hpp"

namespace ibrelay::soak {
namespace {

constexpr std::string_view folder_remedy = "set TMPDIR to a folder that this user can write to";

std::filesystem::path make_private_folder() {
  const char* const parent = std::getenv("TMPDIR");
  std::string path =
      std::filesystem::absolute(parent != nullptr && *parent != 0 ? parent : "/tmp") /
      "ibrelay-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw Error(path, errno, folder_remedy);
  return path;
}

}  // namespace

RelayFiles::RelayFiles(const Settings& settings)
    : settings_(settings), folder_(make_private_folder()) {}

RelayFiles::~RelayFiles() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

// The file is JSON, which is also YAML, so that any path is quoted rightly.
void RelayFiles::write_config(DataPath path, bool uses_other_settings) const {
  using nlohmann::json;
  json messages = {{"name", name_of(Route::messages)},
                   {"listen", settings_.relay.to_string()},
                   {"to", settings_.server.to_string()},
                   {"window", relay_window}};
  const Address listen = settings_.listen_address(Route::tunnel);
  json tunnel = {{"name", name_of(Route::tunnel)},
                 {"protocol", "tunnel"},
                 {"between", json::array({listen.to_string(),
                                          settings_.server.with_port(listen.port()).to_string()})},
                 {"allow", json::array({settings_.relay.host(), settings_.server.host()})},
                 {"key_file", key()}};
  if (uses_other_settings) {
    messages["max_inline_size"] = other_inline_size;
    tunnel["staging_size"] = other_staging_size;
  }
  json whole = {{"admin_socket", admin_socket()},
                {"data_path", name_of(path)},
                {"log", {{"level", "warning"}}}};
  if (settings_.sleep) whole["spin"] = "0";
  for (const Route route : settings_.routes()) {
    whole["routes"].push_back(route == Route::messages ? messages : tunnel);
  }
  if (!std::filesystem::exists(key())) wire::Key::generate().write(key());
  std::ofstream file(config());
  if (!(file << whole.dump(2) << '\n').flush()) throw Error(config(), errno, folder_remedy);
}

}  // namespace ibrelay::soak
