import itertools
import queue
import threading

import grpc
import pytest
from google import pubsub_v1 as generated
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import pubsub_v1
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import types
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport
from grpc import StatusCode

from tests.support.servers import PATIENCE, eventually

TOPIC, SUBSCRIPTION = "projects/p/topics/t", "projects/p/subscriptions/s"
RESETS = 3


@pytest.fixture(autouse=True)
def no_emulator(monkeypatch):
    # The client would prefer this address to the one that it is given.
    monkeypatch.delenv("PUBSUB_EMULATOR_HOST", raising=False)


def transport(kind, way, address):
    return kind(host=address, credentials=AnonymousCredentials(), channel=way.channel(address))


def topic(fake, *failures):
    failures, attempts = list(failures), []

    def publish(request, context):
        attempts.append([message.data for message in request.messages])
        if failures:
            context.abort(failures.pop(0), "not now")
        return types.PublishResponse(message_ids=[f"id-{data.decode()}" for data in attempts[-1]])

    return fake(
        "google.pubsub.v1.Publisher", Publish=("unary_unary", types.PublishRequest, publish)
    ), attempts


def test_a_batch_is_published_and_retried_by_the_client_alone(fake, way):
    address, attempts = topic(fake, StatusCode.UNAVAILABLE)
    batches = pubsub_v1.types.BatchSettings(max_latency=float("inf"))
    client = pubsub_v1.PublisherClient(batches, transport=transport(PublisherGrpcTransport, way, address))
    futures = [client.publish(TOPIC, data) for data in (b"a", b"b")]
    client.stop()  # Sends the batch.
    assert [future.result(PATIENCE) for future in futures] == ["id-a", "id-b"]
    assert attempts == [[b"a", b"b"]] * 2


def test_a_refused_publish_raises_the_clients_own_error(fake, way):
    address, attempts = topic(fake, StatusCode.PERMISSION_DENIED)
    client = pubsub_v1.PublisherClient(transport=transport(PublisherGrpcTransport, way, address))
    with pytest.raises(exceptions.PermissionDenied, match="not now"):
        client.publish(TOPIC, b"a").result(PATIENCE)
    assert len(attempts) == 1


def test_a_handler_that_publishes_past_its_deadline_frees_its_worker(rig, fake, way):
    address, attempts = topic(fake)
    client = generated.PublisherClient(transport=transport(PublisherGrpcTransport, way, address))
    # The client's own codes, for 40 s and not ten minutes. After a long backoff it would give up early.
    default = client.transport._wrapped_methods[client.transport.publish]._retry
    retry = default.with_delay(maximum=0.1).with_timeout(2 * PATIENCE)
    is_late = threading.Event()

    def handler(request, context):
        if request == b"late":
            eventually(lambda: not context.is_active() and not context.time_remaining())
            is_late.set()
        return client.publish(topic=TOPIC, messages=[{"data": request}], retry=retry).message_ids[0].encode()

    call = rig.client("sync", rig.server("sync", handler, way.resilience, workers=1)).method()
    assert call(b"first", timeout=PATIENCE) == b"id-first"
    with pytest.raises(grpc.RpcError):
        call(b"late", timeout=0.5)
    assert is_late.wait(PATIENCE)
    assert call(b"next", timeout=PATIENCE) == b"id-next"
    assert ([b"late"] in attempts) == (way.resilience is None)


def subscribe(fake, way, pull, callback, acknowledged):
    def acknowledge(request, context):
        for ack_id in request.ack_ids:
            acknowledged.put(ack_id)
        return Empty()

    address = fake(
        "google.pubsub.v1.Subscriber",
        StreamingPull=("stream_stream", types.StreamingPullRequest, pull),
        Acknowledge=("unary_unary", types.AcknowledgeRequest, acknowledge),
        ModifyAckDeadline=("unary_unary", types.ModifyAckDeadlineRequest, lambda *_: Empty()),
    )
    client = pubsub_v1.SubscriberClient(transport=transport(SubscriberGrpcTransport, way, address))
    return client.subscribe(SUBSCRIPTION, callback, await_callbacks_on_shutdown=True)


def test_a_subscriber_outlives_routine_resets(rig, fake, way):
    numbers, acknowledged, ended = itertools.count(), queue.Queue(), threading.Event()
    resets = [rig.gate() for _ in range(RESETS)]

    def pull(requests, context):
        assert next(requests).subscription == SUBSCRIPTION
        number = next(numbers)
        if number >= RESETS:  # Before it replies, because the client may then leave at once.
            context.add_callback(ended.set)
        yield types.StreamingPullResponse(
            received_messages=[{"ack_id": str(number), "message": {"data": b"x"}}]
        )
        if number < RESETS:
            resets[number].wait(PATIENCE)
            context.abort(StatusCode.UNAVAILABLE, "routine reset")
        ended.wait(PATIENCE)

    pulling = subscribe(fake, way, pull, lambda message: message.ack(), acknowledged)
    try:
        for number, reset in enumerate(resets):
            assert acknowledged.get(timeout=PATIENCE) == str(number)
            reset.set()
        assert acknowledged.get(timeout=PATIENCE) == str(RESETS)
        assert not pulling.done()
    finally:
        pulling.cancel()
    pulling.result(PATIENCE)
    assert ended.wait(PATIENCE)


def test_a_subscriber_stops_with_the_cause_of_a_lasting_error(fake, way):
    def pull(requests, context):
        next(requests)
        context.abort(StatusCode.NOT_FOUND, "no such subscription")

    pulling = subscribe(fake, way, pull, lambda message: None, queue.Queue())
    try:
        with pytest.raises(exceptions.NotFound, match="no such subscription"):
            pulling.result(PATIENCE)
    finally:
        pulling.cancel()
