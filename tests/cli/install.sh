#!/bin/bash
# `cmake --install`: the unit, the default configuration, the manual page and the completions.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
prefix=$scratch/prefix
PATH=$prefix/bin:$PATH
settings=$prefix/etc/ibrelay/ibrelay.yaml
unit=$prefix/lib/systemd/system/ibrelay.service
export MANPATH=$prefix/share/man MANWIDTH=200

cmake --install "$build" --prefix "$prefix" --component relay >/dev/null
expect 0 'name: example' ibrelay check --config "$settings"
echo '# mine' >>"$settings"
cmake --install "$build" --prefix "$prefix" --component relay >/dev/null
expect 0 '# mine' cat "$settings"

expect 0 "^ExecStart=$prefix/bin/ibrelay run --supervise --config $settings$" cat "$unit"
expect 0 '^After=.* rdma-hw.target' cat "$unit"
expect 0 '^StartLimitIntervalSec=0$' cat "$unit"
expect_silence systemd-analyze verify "$unit"
expect 0 'exposure level' systemd-analyze security --offline=true --threshold=25 "$unit"

expect_silence bash -c 'man --warnings ibrelay >manual.txt'
# shellcheck source=/dev/null
source "$prefix/share/bash-completion/completions/ibrelay"

# offers WORD...: what the shell would offer in place of the last word.
offers() {
  COMP_WORDS=(ibrelay "$@") COMP_CWORD=$#
  _ibrelay ibrelay "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
  printf '%s\n' "${COMPREPLY[@]}"
}

# Everything in --help must be in the manual page and the completions.
check_coverage() {
  local help flag inner
  help=$(ibrelay "$@" --help)
  grep -q '^Examples:' <<<"$help" || fail "ibrelay $* --help has no examples"
  while read -r flag; do
    grep -qE -- "$flag\b" manual.txt || fail "the manual page lacks $flag"
    expect 0 "^$flag$" offers "$@" --
  done < <(sed -nE 's/^  (-.,)?(--[a-z0-9-]+).*/\2/p' <<<"$help")
  while read -r inner; do
    expect 0 "^   ibrelay ${*:+$* }$inner\b" cat manual.txt
    expect 0 "^$inner$" offers "$@" ''
    check_coverage "$@" "$inner"
    covered+=("$inner")
  done < <(sed -nE '/^Subcommands:/,/^$/s/^  ([a-z-]+) .*/\1/p' <<<"$help")
}
covered=()
check_coverage
expect 0 'exec hosts keygen check doctor' echo "${covered[@]}"

expect 0 '^nvme-of$' offers check --protocol nv
expect 0 '^json$' offers check --log-format = j
expect 0 '^manual.txt$' offers doctor -c man
