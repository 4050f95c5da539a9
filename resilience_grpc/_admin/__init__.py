"""The admin service, and the client that reads it."""
