# shellcheck shell=bash
# shellcheck disable=SC2154 # common.sh sets source_dir

jobs=${IBRELAY_JOBS:-$(nproc)}

# configure FOLDER [CMAKE_OPTION]...: a folder that exists keeps its generator.
configure() {
  local generator=Ninja
  command -v ninja >/dev/null || generator='Unix Makefiles'
  CMAKE_GENERATOR=$generator cmake -S "$source_dir" -B "$@" --log-level=WARNING
}

# build FOLDER [TARGET]...
build() { cmake --build "$1" --parallel "$jobs" ${2:+--target "${@:2}"}; }

# run_tests FOLDER [CTEST_OPTION]...
run_tests() {
  ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$jobs" "${@:2}"
}
