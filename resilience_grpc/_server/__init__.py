"""grpcio server interceptors and the executor. They run and refuse; the core decides."""
