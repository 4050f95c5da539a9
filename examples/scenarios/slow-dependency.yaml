# Reviews become slow. With plain retries they take every thread, and searches fail with them.
#
#   resilience-grpc simulate examples/scenarios/slow-dependency.yaml
version: 1
policy: slow-dependency.policy.yaml
duration: 45s

services:
  shop.Storefront:
    replicas: 2
    threads: 16
    availability: 99%
    methods:
      BookPage:
        latency: 2ms
        parallel: true
        calls:
          - shop.Catalog/GetBook
          - {method: shop.Reviews/List, required: false}
      Search:
        latency: 2ms
        calls: [shop.Catalog/Search]

  shop.Catalog:
    methods:
      GetBook: {latency: {p50: 10ms, p99: 50ms}}
      Search: {latency: {p50: 30ms, p99: 150ms}}

  shop.Reviews:
    methods:
      List: {latency: {p50: 20ms, p99: 100ms}}

traffic:
  - {method: shop.Storefront/BookPage, per_second: 100, distinct_requests: 500}
  - {method: shop.Storefront/Search, per_second: 50}

faults:
  - {service: shop.Reviews, start: 10s, duration: 20s, latency: {p50: 2s, p99: 6s}}
