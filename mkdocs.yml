site_name: resilience_grpc
strict: true
use_directory_urls: false  # So that the site can be read straight from disk.
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/tools/linked_files.py]
exclude_docs: /tools/
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}

nav:
  - Contents: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Rolling it out: rollout.md
      - Clients: clients.md
      - Servers: servers.md
      - HTTP servers: http.md
      - Jobs and scripts: requests.md
      - Third-party clients: third-party-clients.md
      - Kubernetes: kubernetes.md
      - A service mesh: service-mesh.md
      - Moving from service config: service-config.md
      - Testing: testing.md
      - Operations: operations.md
      - Dashboard: dashboard.md
      - Scenarios: scenarios.md
  - Mechanisms:
      - Deadlines: deadlines.md
      - Retries: retries.md
      - Hedging: hedging.md
      - Streams: streams.md
      - Circuit breakers: circuit-breakers.md
      - Health checks: health-checks.md
      - Replicas: replicas.md
      - Load shedding: load-shedding.md
      - Concurrency limits: concurrency-limits.md
      - Rate limits: rate-limits.md
      - Tenants: tenants.md
      - Fallbacks: fallbacks.md
      - Collapsing and batching: collapsing.md
      - Commands and isolation: isolation.md
  - Reference:
      - Policy file: policy.md
      - Policy reference: policy-reference.md
      - API: api.md
      - Command line: cli.md
      - Telemetry: telemetry.md
      - Wire protocol: wire-protocol.md
      - Glossary: glossary.md
      - The bookstore: bookstore.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
