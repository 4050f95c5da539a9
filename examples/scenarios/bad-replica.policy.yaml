# A reservation may not run twice, so no retry can hide a bad replica. Balancing needs no setting.
version: 1

client:
  defaults:
    timeout: 1s
    idempotent: false
    circuit_breaker: {}
