# shellcheck shell=bash

# on GUEST COMMAND...: runs a program or shell function as a subshell would, but on GUEST. It sees
# the caller's folder, functions, exported and lower-case variables, and no standard input. Only
# the first guest can reach the others.
on() {
  local _guest=$1 _name _number=0 _socket _request _status
  shift
  if [[ $_guest == "$LAB_GUEST" ]]; then
    ("$@")
    return
  fi
  for _name in $LAB_GUESTS; do
    [[ $_name != "$_guest" ]] || break
    _number=$((_number + 1))
  done
  if [[ $_name != "$_guest" ]]; then
    echo "on: there is no guest '$_guest', only: $LAB_GUESTS" >&2
    return 127
  fi

  local _result=/out/.lab/result-$BASHPID-$EPOCHREALTIME
  _request=$(
    echo "exec </dev/null 2>$_result.errors"
    echo "trap 'echo \$? >$_result.status' EXIT"
    # shellcheck disable=SC2046 # names have no spaces
    declare -p $(compgen -v -X '[!a-z]*' && compgen -e -X LAB_GUEST)
    declare -f
    echo "[[ -z \${LAB_CGROUP:-} ]] || echo \$\$ >\$LAB_CGROUP/cgroup.procs"
    echo "cd ${PWD@Q} 2>/dev/null; set -euo pipefail"
    echo "(${*@Q})"
  )
  _request=${_request@Q}
  exec {_socket}<>"/dev/tcp/203.0.113.$((_number * 4 + 2))/7000" || return 127
  printf '%8d%s' "${#_request}" "$_request" >&"$_socket"
  cat <&"$_socket"
  exec {_socket}>&-
  [[ ! -s $_result.errors ]] || echo "$(<"$_result.errors")" >&2
  read -r _status <"$_result.status" || return 127
  return "$_status"
}
