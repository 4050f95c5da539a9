"""A bookstore of five gRPC services. See docs/bookstore.md."""
