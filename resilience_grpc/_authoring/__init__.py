"""Help with writing a policy. No running service imports any of it."""
