# One replica of five answers errors, and later another becomes ten times slower.
#
#   resilience-grpc simulate examples/scenarios/bad-replica.yaml
version: 1
policy: bad-replica.policy.yaml
duration: 35s
network_delay: 0.5ms

services:
  shop.Inventory:
    replicas: 5
    methods:
      Reserve: {latency: {p50: 40ms, p99: 80ms}}

traffic:
  - {method: shop.Inventory/Reserve, per_second: 200}

faults:
  - {service: shop.Inventory, replica: 1, start: 5s, duration: 10s, errors: 100%}
  - {service: shop.Inventory, replica: 2, start: 20s, duration: 10s, latency: 400ms}
