# shellcheck shell=bash
# Makes `ibrelay` the build with the hot path's assertions. Long runs keep to the shipped build, so
# that each is tried.
((LAB_LONG || LAB_DIRECT)) || PATH=$BUILD_DIR/tests/lab/checked:$PATH
