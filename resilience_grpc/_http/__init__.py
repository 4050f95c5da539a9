"""ASGI and WSGI middleware. A request is a `ServerCall`, as an RPC is."""
