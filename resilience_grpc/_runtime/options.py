"""grpcio options for what an interceptor cannot reach."""


def channel_options() -> list[tuple[str, int]]:
    """Options for a channel, so that it uses a restarted server again within about a second.

    By default the wait between attempts to connect grows to two minutes.
    """
    return [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 1000)]


def cpu_bound_server_options(max_pending: int = 16) -> list[tuple[str, int]]:
    """Options for a server whose handlers compute rather than wait.

    Such a server's queue forms inside grpcio, before any Python runs. These keep it to `max_pending` calls,
    and grpcio refuses the rest with CANCELLED.
    """
    if max_pending < 2:
        raise ValueError("max_pending must be at least 2")
    return [
        ("grpc.server.max_pending_requests", max_pending // 2),
        ("grpc.server.max_pending_requests_hard_limit", max_pending),
    ]
