"""Runs the README's example as written, in the current directory, and makes a call that must be retried."""

import re
import sys
from pathlib import Path

import grpc

import resilience_grpc

readme = Path(sys.argv[1]).read_text(encoding="utf-8")
package = Path(resilience_grpc.__file__).parent
assert "site-packages" in package.parts and (package / "py.typed").exists(), package


def block(language):
    return re.search(rf"```{language}\n(.*?)```", readme, re.DOTALL)[1]


Path("policy.yaml").write_text(block("yaml"), encoding="utf-8")
example = {}
exec(block("python"), example)
example["channel"].close()

attempts = []


def fail_once(request, context):
    attempts.append(request)
    if len(attempts) == 1:
        context.abort(grpc.StatusCode.UNAVAILABLE, "not yet")
    return request


server = example["server"]
handlers = {"Get": grpc.unary_unary_rpc_method_handler(fail_once)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("shop.Catalog", handlers)])
# A free port, since the README's may belong to something else on this machine.
raw = grpc.insecure_channel(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
server.start()
grpc.channel_ready_future(raw).result(30)
with example["resilience"].intercept_channel(raw) as channel:
    assert channel.unary_unary("/shop.Catalog/Get")(b"book") == b"book" and len(attempts) == 2
server.stop(None).wait()
print("The README's example runs from", package)
