#!/bin/bash
# The configuration's JSON Schema, in a validator such as an editor has.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
PATH=$build:$PATH

ibrelay check --schema >schema.json

# validate: reads YAML.
validate() { yq . >instance.json && /usr/bin/jsonschema --output pretty -i instance.json schema.json; }

copy_examples
for example in examples/*.yaml; do
  expect 0 SUCCESS validate <"$example"
  expect 0 SUCCESS validate < <(ibrelay check --config "$example")
done

route='listen: "192.0.2.1:7471", to: "198.51.100.2:7471"'
expect 1 "'windw' was unexpected" validate <<<"routes: [{$route, windw: 8}]"
expect 1 "'nvme' is not one of" validate <<<"routes: [{$route, protocol: nvme}]"
expect 1 "'raise' was unexpected" validate <<<"routes: [{$route, check: {raise: 2}}]"
expect 1 "'route' does not match" validate <<<"route: [{$route}]"
