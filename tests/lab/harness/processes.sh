# shellcheck shell=bash
# Named background processes and their logs. All are killed when the case ends.

declare -A job_of=() guest_of=()

pid_file() { printf -v "$1" '%s' "$OUT/.lab/pid-${CASE_DIR##*/}-$2"; }

become() {
  echo $BASHPID >"$1"
  shift
  if declare -F "$1" >/dev/null; then "$@" 2>&1; else exec "$@" 2>&1; fi
}

# start NAME [on GUEST] COMMAND...: starts it, with its output in NAME.log on the first guest.
start() {
  local _name=$1 _file _prefix=()
  shift
  guest_of[$_name]=$LAB_GUEST
  if [[ $1 == on ]]; then
    guest_of[$_name]=$2
    _prefix=(on "$2")
    shift 2
  fi
  pid_file _file "$_name"
  : >"$_file"
  : >"$CASE_DIR/$_name.log"
  (
    trap - ERR
    "${_prefix[@]}" become "$_file" "$@"
  ) >>"$CASE_DIR/$_name.log" 2>&1 &
  job_of[$_name]=$!
}

# pid_of NAME: its process id, on its own guest.
pid_of() {
  local _file
  pid_file _file "$1"
  await test -s "$_file"
  echo "$(<"$_file")"
}

is_running() { kill -0 "${job_of[$1]}" 2>/dev/null; }
has_ended() { ! is_running "$1"; }

# signal NAME SIGNAL
signal() { on "${guest_of[$1]}" kill -s "$2" "$(pid_of "$1")"; }

# finish NAME [STATUS|any]: waits for it to end with that status, by default 0.
finish() {
  local _status=0
  await has_ended "$1"
  wait "${job_of[$1]}" || _status=$?
  [[ ${2:-} == any ]] || expect_equal "$_status" "${2:-0}" "the exit status of $1"
}

# stop NAME [STATUS|any]: sends SIGTERM, then as finish.
stop() {
  signal "$1" TERM
  finish "$@"
}

# crash NAME: kills it outright.
crash() {
  signal "$1" KILL
  finish "$1" any
}

# count_log NAME REGEX: prints how many lines match.
count_log() { grep -cE -- "$2" "$CASE_DIR/$1.log" || (($? == 1)); }

# log_has NAME REGEX [COUNT]: whether at least that many lines match.
log_has() {
  local _lines _line _missing=${3:-1}
  mapfile -t _lines <"$CASE_DIR/$1.log"
  # Starting grep costs as much as matching this many lines here.
  if ((${#_lines[@]} > 20)); then
    (($(count_log "$1" "$2") >= _missing))
    return
  fi
  for _line in "${_lines[@]}"; do
    [[ ! $_line =~ $2 ]] || _missing=$((_missing - 1))
  done
  ((_missing <= 0))
}

expect_log() { log_has "$@" || fail "$1.log has fewer than ${3:-1} lines that match '$2'"; }
expect_no_log() {
  no_match -e "$2" "$CASE_DIR/$1.log" || fail "$1.log is missing, or has a line that matches '$2'"
}

log_has_or_ended() { log_has "$@" || has_ended "$1"; }

# await_log NAME REGEX [COUNT]: fails early if the process ends first.
await_log() {
  await log_has_or_ended "$@"
  expect_log "$@"
}

# log_value NAME REGEX KEY: prints the value of KEY=VALUE in the last line that matches.
log_value() {
  local _line
  _line=$(grep -E -- "$2" "$CASE_DIR/$1.log") || fail "no line of $1.log matches '$2'"
  [[ " ${_line##*$'\n'}" =~ \ $3=(\"([^\"]*)\"|([^ ]*)) ]] || fail "no $3= in: ${_line##*$'\n'}"
  echo "${BASH_REMATCH[2]}${BASH_REMATCH[3]}"
}
