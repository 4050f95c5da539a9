"""grpcio channels, interceptors and call objects. They send, wait and cancel; the core decides."""
