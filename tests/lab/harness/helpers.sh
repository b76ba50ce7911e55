# shellcheck shell=bash
# Everything that a case or a demo can call. docs/testing.md lists it.

export SOURCE_DIR=$IBRELAY_SOURCE_DIR
PATH=$BUILD_DIR:$BUILD_DIR/tests/lab/bin:$SOURCE_DIR/tests/lab/bin:$PATH
export LAB_DIRECT=${LAB_DIRECT:-0}
((!LAB_DIRECT)) || PATH=$SOURCE_DIR/tests/lab/direct:$PATH
# shellcheck source=checks.sh
source "$SOURCE_DIR/tests/lab/harness/checks.sh"
# shellcheck source=processes.sh
source "$SOURCE_DIR/tests/lab/harness/processes.sh"
# shellcheck source=subnet.sh
source "$SOURCE_DIR/tests/lab/harness/subnet.sh"
# shellcheck source=rdma.sh
source "$SOURCE_DIR/tests/lab/harness/rdma.sh"
# shellcheck source=peers.sh
source "$SOURCE_DIR/tests/lab/harness/peers.sh"
