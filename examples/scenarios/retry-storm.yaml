# A three-second stall that plain retries turn into a lasting outage.
#
#   resilience-grpc simulate examples/scenarios/retry-storm.yaml --plot storm.png
version: 1
policy: retry-storm.policy.yaml
duration: 60s

services:
  shop.Catalog:
    slots: 50   # At 50 ms a call, a capacity of 1,000 a second.
    methods:
      GetBook: {latency: 50ms}

traffic:
  - {method: shop.Catalog/GetBook, per_second: 800}

faults:
  - {service: shop.Catalog, start: 10s, duration: 3s, slots: 0}
