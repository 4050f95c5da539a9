# A shop's checkout: its availability, its retries, and what slow recommendations do to its threads.
#
#   resilience-grpc plan examples/scenarios/checkout.yaml
version: 1
policy: checkout.policy.yaml
duration: 60s

services:
  shop.Gateway:
    methods:
      PlaceOrder: {calls: [shop.Checkout/PlaceOrder]}
      ViewCart: {calls: [shop.Checkout/ViewCart]}

  shop.Checkout:
    availability: 99.9%
    threads: 200   # One pool for everything that it waits on.
    methods:
      PlaceOrder:
        replication_lag: 2s
        calls: [shop.Inventory/Check, shop.Payment/Charge, shop.Recommendations/List]
      ViewCart:
        calls: [shop.Inventory/Check, shop.Recommendations/List]

  shop.Inventory:
    availability: 99.9%
    methods:
      Check: {latency: 50ms}

  shop.Payment:
    availability: 99.95%
    methods:
      Charge: {latency: 400ms}

  shop.Recommendations:
    availability: 99%
    methods:
      List: {latency: 80ms}

traffic:
  - {method: shop.Gateway/PlaceOrder, per_second: 50}
  - {method: shop.Gateway/ViewCart, per_second: 50}

faults:
  - {service: shop.Recommendations, start: 10s, duration: 30s, latency: 5s}
