"""A generated Google client with no handwritten layer, in both runtimes."""

from types import SimpleNamespace

import pytest
from google.api_core import exceptions
from google.api_core.retry import AsyncRetry, Retry
from google.auth.credentials import AnonymousCredentials
from google.cloud import secretmanager_v1 as secrets
from google.cloud.secretmanager_v1.services.secret_manager_service import transports
from google.protobuf.any_pb2 import Any
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode
from grpc_status import rpc_status

from tests.support.servers import LOOP

SERVICE = "google.cloud.secretmanager.v1.SecretManagerService"
VERSION = "projects/p/secrets/s/versions/1"


def connect(runtime, channel, address):
    """Returns a function that calls one of the client's methods and waits for the result."""
    options = {"host": address, "credentials": AnonymousCredentials()}
    if runtime == "sync":
        transport = transports.SecretManagerServiceGrpcTransport(channel=channel, **options)
        client = secrets.SecretManagerServiceClient(transport=transport)
        return lambda method, **arguments: getattr(client, method)(**arguments)
    transport = LOOP.call(transports.SecretManagerServiceGrpcAsyncIOTransport, channel=channel, **options)
    client = LOOP.call(secrets.SecretManagerServiceAsyncClient, transport=transport)

    async def call(method, **arguments):
        result = await getattr(client, method)(**arguments)
        return [each async for each in result] if hasattr(type(result), "__aiter__") else result

    return lambda method, **arguments: LOOP.run(call(method, **arguments))


@pytest.fixture
def serve(fake, way, runtime):
    def serve(**methods):
        address = fake(SERVICE, **methods)
        channel = way.channel(address) if runtime == "sync" else LOOP.call(way.aio_channel, address)
        return connect(runtime, channel, address)

    return serve


def access(function):
    return {"AccessSecretVersion": ("unary_unary", secrets.AccessSecretVersionRequest, function)}


def test_a_call_keeps_its_routing_header_and_is_retried_by_the_client_alone(serve, runtime):
    routes = []

    def flaky(request, context):
        routes.append(dict(context.invocation_metadata())["x-goog-request-params"])
        if len(routes) < 3:
            context.abort(StatusCode.UNAVAILABLE, "down")
        return secrets.AccessSecretVersionResponse(payload={"data": request.name.encode()})

    errors = []
    retry = (Retry if runtime == "sync" else AsyncRetry)(initial=0.001, on_error=errors.append)
    response = serve(**access(flaky))("access_secret_version", name=VERSION, retry=retry)
    assert response.payload.data == VERSION.encode()
    assert routes == [f"name={VERSION}"] * 3
    assert [type(error) for error in errors] == [exceptions.ServiceUnavailable] * 2


def test_an_error_keeps_its_rich_details(serve):
    detail = Any()
    detail.Pack(error_details_pb2.ErrorInfo(reason="SECRET_DISABLED"))
    status = status_pb2.Status(code=9, message="disabled", details=[detail])
    call = serve(**access(lambda request, context: context.abort_with_status(rpc_status.to_status(status))))
    with pytest.raises(exceptions.FailedPrecondition, match="disabled") as raised:
        call("access_secret_version", name=VERSION)
    assert raised.value.reason == "SECRET_DISABLED"


def test_a_listing_follows_its_pages(serve):
    def pages(request, context):
        page = int(request.page_token or 0)
        return secrets.ListSecretsResponse(
            secrets=[{"name": f"s{page}"}], next_page_token=str(page + 1) if page < 2 else ""
        )

    call = serve(ListSecrets=("unary_unary", secrets.ListSecretsRequest, pages))
    assert [secret.name for secret in call("list_secrets", parent="projects/p")] == ["s0", "s1", "s2"]


def test_a_stub_answers_for_a_service_that_is_down(rig, fake, runtime):
    address = fake(SERVICE, **access(lambda request, context: context.abort(StatusCode.UNAVAILABLE, "down")))
    policy = rig.policy(client="fallback: {response: {payload: {data: c3BhcmU=}}}")
    channel = rig.client(runtime, SimpleNamespace(address=address), policy).channel
    response = connect(runtime, channel, address)("access_secret_version", name=VERSION, retry=None)
    assert isinstance(response, secrets.AccessSecretVersionResponse) and response.payload.data == b"spare"
