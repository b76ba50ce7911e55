#!/bin/bash
# Tests that the tables of docs/configuration.md match the declarations of the keys.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
page=$source_dir/docs/configuration.md
describe_keys=$build/packaging/describe_keys

"$describe_keys" "$page" >fresh.md
diff "$page" fresh.md || fail "docs/configuration.md is stale; run scripts/update-key-tables"

# A row that was edited by hand is made afresh, and a key cannot be left out or made up.
sed '/^| .spin. |/s/200us/1s/' "$page" >edited.md
expect 1 differ cmp edited.md fresh.md
"$describe_keys" edited.md | cmp - fresh.md
sed '/^<!-- keys/s/ spin / /' "$page" >edited.md
expect 1 'no table lists spin' "$describe_keys" edited.md
sed '/^<!-- keys/s/ spin / spin spun /' "$page" >edited.md
expect 1 'relay has no key spun' "$describe_keys" edited.md
