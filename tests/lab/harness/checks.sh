# shellcheck shell=bash
# Checks and waits. A check that fails ends the case.

# Seconds after which a wait fails. For one wait: patience=300 await ...
patience=120

fail() {
  echo "failed: $*" >&2
  exit 1
}

# short_or_long A B: prints A, or B in a long run.
short_or_long() { if ((LAB_LONG)); then echo "$2"; else echo "$1"; fi; }

# expect_equal ACTUAL EXPECTED [WHAT]
expect_equal() { [[ $1 == "$2" ]] || fail "${3:-the value} is '$1', not '$2'"; }

# expect_match TEXT REGEX
expect_match() { [[ $1 =~ $2 ]] || fail "'$1' does not match '$2'"; }

# expect_status STATUS COMMAND...
expect_status() {
  local _status=0
  "${@:2}" || _status=$?
  expect_equal "$_status" "$1" "the status of '${*:2}'"
}

# expect_failure COMMAND...: errexit ignores `! COMMAND`, so use this. A missing program is not
# the failure that anyone expects.
expect_failure() {
  local _status=0
  "$@" || _status=$?
  ((_status != 0 && _status != 126 && _status != 127)) || fail "'$*' gave status $_status"
}

# pause SECONDS: sleep, without the cost of starting a program.
pause() {
  [[ -p /run/never ]] || mkfifo /run/never 2>/dev/null || true
  read -r -t "$1" <>/run/never || true
}

# await COMMAND...: tries it, ever less often, until it succeeds.
await() {
  local _deadline=$((EPOCHSECONDS + patience)) _tenths=1
  until "$@"; do
    ((EPOCHSECONDS < _deadline)) || fail "waited $patience s for: $*"
    pause "0.$_tenths"
    ((_tenths == 9)) || _tenths=$((_tenths + 1))
  done
}
