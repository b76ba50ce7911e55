// It links connections, so it needs both libibverbs and librdmacm, but runs without a device.
#include <ibrelay/ibrelay.hpp>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc > 1) ibrelay::Connection(ibrelay::Address::resolve(argv[1], 7471).front()).connect();
  std::cout << ibrelay::RemoteMemory::decode(ibrelay::RemoteMemory(8, 42, 1).encode()).size()
            << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
