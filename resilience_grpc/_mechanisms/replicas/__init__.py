"""Which of a service's replicas gets an attempt, and which are left out for a while."""
