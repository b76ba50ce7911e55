#include <cstdio>
#include <stdexcept>

#include "peer.hpp"

int main(int count, char** arguments) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const lab::Options options = lab::parse_options({arguments + 1, arguments + count});
  return lab::Peer(options).run();
} catch (const std::invalid_argument& error) {
  std::fprintf(stderr, "lab_peer: %s\n\n%s", error.what(), lab::usage.data());
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "lab_peer: %s\n", error.what());
  return 1;
}
