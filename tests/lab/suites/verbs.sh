# shellcheck shell=bash
# also:
# The cases that keep the model fabric honest give the same results on Soft-RoCE.

case_soft_roce_agrees_with_the_model() {
  "$BUILD_DIR/tests/model/verbs_cases"
}
