# shellcheck shell=bash
# shellcheck disable=SC2154 # bench/run sets the variables
# Turns the stored results into the tables and plots of performance.md.

from_results() { jq --raw-output -L "$source_dir/bench/report" "$@" "$results"; }

write_plots() {
  local plot
  mkdir -p "$page_dir/plots"
  for plot in $(from_results 'include "plots"; plots | keys[]'); do
    # shellcheck disable=SC2016 # jq expands it
    from_results --arg plot "$plot" 'include "plots"; plots[$plot] | script' |
      gnuplot - "$source_dir/bench/report/bars.gnuplot" >"$page_dir/plots/$plot.svg"
  done
}

# Replaces what lies between each "<!-- bench/run NAME -->" and the next "<!-- end -->".
write_page() {
  # shellcheck disable=SC2016 # jq expands them
  from_results --join-output --rawfile page "$source_dir/docs/$1" '
    include "tables";
    . as $results | $page | split("<!-- bench/run ") | .[1:] |= map(
      (split(" ")[0]) as $name
      | "\($name) -->\n\($results | block($name))\n<!-- end -->"
        + (split("<!-- end -->")[1]))
    | join("<!-- bench/run ")' >"$scratch/page"
  cp "$scratch/page" "$page_dir/$1"
}

write_report() {
  write_page performance.md
  write_page scale.md
  write_plots
}
