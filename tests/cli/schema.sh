#!/bin/bash
# Tests the configuration's JSON Schema with a validator, as an editor would use it.
# shellcheck source=common.sh
source "${0%/*}/common.sh"
PATH=$build:$PATH

ibrelay check --schema >schema.json
ibrelay keygen tunnel.key

# validate: checks the YAML on standard input against the schema.
validate() { yq . >instance.json && /usr/bin/jsonschema --output pretty -i instance.json schema.json; }

copy_examples
for example in examples/*.yaml; do
  expect 0 SUCCESS validate <"$example"
  sed "s|/etc/ibrelay/|$PWD/|" "$example" >example.yaml
  ibrelay check --config example.yaml >printed.yaml
  expect 0 SUCCESS validate <printed.yaml
done

route='listen: "192.0.2.1:7471", to: "198.51.100.2:7471"'
expect 1 "'windw' was unexpected" validate <<<"routes: [{$route, windw: 8}]"
expect 1 "'nvme' is not one of" validate <<<"routes: [{$route, protocol: nvme}]"
expect 1 "'raise' was unexpected" validate <<<"routes: [{$route, check: {raise: 2}}]"
expect 0 SUCCESS validate <<<"routes: [{$route, client_limits: [{clients: 192.0.2.7, max_bandwidth: 1Gbit}]}]"
expect 1 "'client' was unexpected" validate <<<"routes: [{$route, client_limits: [{client: 192.0.2.7}]}]"
expect 1 "'route' does not match" validate <<<"route: [{$route}]"
expect 1 "is not of type 'string'" validate <<<'routes: [{listen: "192.0.2.1:7471",
  to: {address: "198.51.100.2:7471", source: {clients: 192.0.2.0/28, address: 198.51.100.1}}}]'
