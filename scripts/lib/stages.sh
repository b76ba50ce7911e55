# shellcheck shell=bash
# The stages of a run, each with a log and a line in the summary.

# begin_stages FOLDER: empties the folder that is to hold the logs.
begin_stages() {
  stage_dir=$1
  rm -rf "$stage_dir"
  mkdir -p "$stage_dir"
}

# run_stage NAME COMMAND...: runs it and records the outcome. A failure does not end the run. The
# record starts as a failure, so that a stage that is killed counts as one.
run_stage() {
  local began=$SECONDS outcome=passed
  echo "$1 FAILED to finish" >"$stage_dir/$1.outcome"
  "${@:2}" 2>&1 | tee "$stage_dir/$1.log" || outcome=FAILED
  printf '%s %s in %d min %d s\n' "$1" $outcome $(((SECONDS - began) / 60)) \
    $(((SECONDS - began) % 60)) >"$stage_dir/$1.outcome"
}

has_passed() { grep -qs "^$1 passed" "$stage_dir/$1.outcome"; }

# end_stages [NAME]...: shows the logs of those stages, which ran unseen, and then the summary.
# Fails unless every stage passed.
end_stages() {
  local name
  for name in "$@"; do
    say "the log of $name:"
    grep -vE '^\[[0-9]+/[0-9]+\] ' "$stage_dir/$name.log" || true
  done
  cat "$stage_dir"/*.outcome
  say "$((SECONDS / 60)) min $((SECONDS % 60)) s in all; the logs are in $stage_dir"
  ! grep -q ' FAILED ' "$stage_dir"/*.outcome
}
