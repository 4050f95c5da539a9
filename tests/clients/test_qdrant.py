import contextlib

import grpc
import pytest
from grpc import StatusCode
from qdrant_client import QdrantClient, models
from qdrant_client import grpc as messages
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse


@pytest.fixture
def connect(fake, way):
    with contextlib.ExitStack() as cleanup:

        def connect(**methods):
            host, port = fake("qdrant.Points", **methods).split(":")
            client = QdrantClient(
                host=host,
                port=int(port),
                grpc_port=int(port),
                prefer_grpc=True,
                check_compatibility=False,
                headers={"x-tenant": "alice"},
            )
            cleanup.callback(client.close)
            if way.needs_the_channel:
                # The client takes no channel, so its own are wrapped, with its interceptor beneath ours.
                remote = client._client
                remote._init_grpc_channel()
                remote._grpc_channel_pool = [way.wrap(channel) for channel in remote._grpc_channel_pool]
            return client

        yield connect


def test_points_are_stored_and_found(connect):
    stored, tenants = [], []

    def upsert(request, context):
        stored.extend(request.points)
        return messages.PointsOperationResponse(result={"status": "Completed"})

    def query(request, context):
        tenants.append(dict(context.invocation_metadata()).get("x-tenant"))
        return messages.QueryResponse(
            result=[messages.ScoredPoint(id=point.id, payload=point.payload, score=1) for point in stored]
        )

    client = connect(
        Upsert=("unary_unary", messages.UpsertPoints, upsert),
        Query=("unary_unary", messages.QueryPoints, query),
    )
    point = models.PointStruct(id=7, vector=[0.5, 0.5], payload={"title": "Emma"})
    assert client.upsert("books", [point]).status is models.UpdateStatus.COMPLETED
    found = client.query_points("books", query=[0.5, 0.5]).points
    assert [(each.id, each.payload) for each in found] == [(7, {"title": "Emma"})]
    assert tenants == ["alice"]


@pytest.mark.parametrize("code", [StatusCode.NOT_FOUND, StatusCode.UNAVAILABLE], ids=lambda code: code.name)
def test_an_error_arrives_unchanged_after_one_attempt(connect, code):
    attempts = []

    def count(request, context):
        attempts.append(request.collection_name)
        context.abort(code, "no books")

    with pytest.raises(grpc.RpcError) as raised:
        connect(Count=("unary_unary", messages.CountPoints, count)).count("books")
    assert (raised.value.code(), raised.value.details(), attempts) == (code, "no books", ["books"])


def test_the_error_that_the_clients_interceptor_raises_reaches_the_caller(connect):
    def count(request, context):
        context.set_trailing_metadata([("retry-after", "7")])
        context.abort(StatusCode.RESOURCE_EXHAUSTED, "slow down")

    with pytest.raises(ResourceExhaustedResponse) as raised:
        connect(Count=("unary_unary", messages.CountPoints, count)).count("books")
    assert raised.value.retry_after_s == 7
