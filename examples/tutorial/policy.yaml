version: 1
client:
  services:
    shop.Inventory:
      timeout: 200ms
      circuit_breaker: {consecutive_failures: 3, open_for: 5s}
      fallback: {response: {text: stock unknown}}
