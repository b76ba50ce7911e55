#!/bin/bash
# Builds the unit tests and the model's tests for ARM64, and runs them under qemu-user.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
folder=$build/tests-aarch64

configure_release aarch64 "$folder" -DCMAKE_BUILD_TYPE=Release -DIBRELAY_LTO=OFF
build "$folder" quick_tests model_all
run_tests "$folder" -L '^(unit|model)$'
