# shellcheck shell=bash
# Checks and waits. A check that fails ends the case.
#
# Errexit does not see a command fail after `!`, in `await`, in `<(...)`, or in a `$(...)` that is
# an argument, follows `local` or is not the last of its line. So assign output to a variable first
# wherever an empty result would pass, and check for absence with `no_match` or `lacks`.

# Seconds after which a wait fails. For one wait: await_timeout=300 await ...
await_timeout=120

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

# expect_output STATUS REGEX COMMAND...: the output includes standard error.
expect_output() {
  local _output _status=0
  _output=$("${@:3}" 2>&1) || _status=$?
  expect_match "$_output" "$2"
  expect_equal "$_status" "$1" "the status of '${*:3}'"
}

# expect_error REGEX COMMAND...: the same, for any status that expect_failure accepts.
expect_error() {
  local _output
  _output=$(expect_failure "${@:2}" 2>&1) || fail "$_output"
  expect_match "$_output" "$1"
}

# no_match [GREP_OPTION]... REGEX [FILE]...: whether no line matches. It prints those that do.
# Unlike `! grep`, it fails if a file cannot be read or the regex is invalid.
no_match() {
  local _status=0
  grep -E "$@" || _status=$?
  ((_status == 1))
}

# lacks REGEX COMMAND...: whether the command succeeds, and prints no line that matches.
lacks() {
  local _output
  _output=$("${@:2}") && no_match -e "$1" <<<"$_output"
}

expect_lacks() { lacks "$@" || fail "'${*:2}' failed, or printed a line that matches '$1'"; }

# pause SECONDS: sleep, without the cost of starting a program.
pause() {
  [[ -p /run/never ]] || mkfifo /run/never 2>/dev/null || true
  read -r -t "$1" <>/run/never || true
}

# await COMMAND...: tries it, ever less often, until it succeeds.
await() {
  local _deadline=$((EPOCHSECONDS + await_timeout)) _tenths=1
  until "$@"; do
    ((EPOCHSECONDS < _deadline)) || fail "waited $await_timeout s for: $*"
    pause "0.$_tenths"
    ((_tenths == 9)) || _tenths=$((_tenths + 1))
  done
}
