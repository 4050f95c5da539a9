import queue
import threading

import pytest
from google.api_core import exceptions
from google.api_core.retry import Retry, if_exception_type
from google.auth.credentials import AnonymousCredentials
from google.cloud import firestore
from google.cloud.firestore_v1 import types
from grpc import StatusCode

from tests.support.servers import PATIENCE, eventually

BOOKS = "projects/p/databases/(default)/documents/books"


def book(name, stock, version=1):
    fields, time = {"stock": {"integer_value": stock}}, {"seconds": version}
    return types.Document(name=f"{BOOKS}/{name}", fields=fields, create_time={"seconds": 1}, update_time=time)


@pytest.fixture
def connect(fake, way, monkeypatch):
    class Client(firestore.Client):
        # The client takes no channel, so this replaces the one that it makes for an emulator.
        def _emulator_channel(self, transport):
            return way.channel(self._emulator_host)

    def connect(**methods):
        monkeypatch.setenv("FIRESTORE_EMULATOR_HOST", fake("google.firestore.v1.Firestore", **methods))
        kind = Client if way.needs_the_channel else firestore.Client
        return kind(project="p", credentials=AnonymousCredentials())

    return connect


def get(request, context):
    for name in request.documents:
        if name.endswith("secret"):
            context.abort(StatusCode.PERMISSION_DENIED, "not yours")
        answer = {"found": book("emma", 3)} if name.endswith("emma") else {"missing": name}
        yield types.BatchGetDocumentsResponse(read_time={"seconds": 1}, **answer)


GET = ("unary_stream", types.BatchGetDocumentsRequest, get)


def test_a_document_is_found_missing_or_refused(connect):
    books = connect(BatchGetDocuments=GET).collection("books")
    assert books.document("emma").get().to_dict() == {"stock": 3}
    assert not books.document("ulysses").get().exists
    with pytest.raises(exceptions.PermissionDenied, match="not yours"):
        books.document("secret").get()


def test_a_query_resumes_after_its_last_document(connect):
    cursors = []

    def run_query(request, context):
        cursors.append([value.reference_value for value in request.structured_query.start_at.values])
        if len(cursors) == 1:
            yield types.RunQueryResponse(document=book("emma", 3))
            context.abort(StatusCode.UNAVAILABLE, "routine reset")
        yield types.RunQueryResponse(document=book("ulysses", 1))

    client = connect(RunQuery=("unary_stream", types.RunQueryRequest, run_query))
    found = client.collection("books").stream(retry=Retry(if_exception_type(exceptions.ServiceUnavailable)))
    assert [each.id for each in found] == ["emma", "ulysses"]
    assert cursors == [[], [f"{BOOKS}/emma"]]


def test_a_transaction_that_meets_contention_runs_again(connect):
    begun, commits = [], []

    def begin(request, context):
        begun.append(request.options.read_write.retry_transaction)
        return types.BeginTransactionResponse(transaction=b"%d" % len(begun))

    def commit(request, context):
        commits.append((request.transaction, request.writes[0].update.fields["stock"].integer_value))
        if len(commits) == 1:
            context.abort(StatusCode.ABORTED, "contention")
        return types.CommitResponse(write_results=[{}])

    client = connect(
        BatchGetDocuments=GET,
        BeginTransaction=("unary_unary", types.BeginTransactionRequest, begin),
        Commit=("unary_unary", types.CommitRequest, commit),
    )

    @firestore.transactional
    def sell(transaction, emma):
        transaction.update(emma, {"stock": emma.get(transaction=transaction).get("stock") - 1})

    sell(client.transaction(), client.document("books/emma"))
    assert (begun, commits) == ([b"", b"1"], [(b"1", 2), (b"2", 2)])


def test_a_watch_resumes_after_a_reset(rig, connect):
    tokens, stocks, reset, ended = [], queue.Queue(), rig.gate(), threading.Event()

    def listen(requests, context):
        target = next(requests).add_target
        tokens.append(target.resume_token)
        version, ids = len(tokens), [target.target_id]
        if version == 2:  # Before it replies, because the client may then leave at once.
            context.add_callback(ended.set)
        yield types.ListenResponse(target_change={"target_change_type": "ADD", "target_ids": ids})
        yield types.ListenResponse(
            document_change={"document": book("emma", version, version), "target_ids": ids}
        )
        yield types.ListenResponse(target_change={"target_change_type": "CURRENT", "target_ids": ids})
        yield types.ListenResponse(
            target_change={"read_time": {"seconds": version}, "resume_token": b"%d" % version}
        )
        if version == 1:
            reset.wait(PATIENCE)
            context.abort(StatusCode.UNAVAILABLE, "routine reset")
        ended.wait(PATIENCE)

    emma = connect(Listen=("stream_stream", types.ListenRequest, listen)).document("books/emma")
    watch = emma.on_snapshot(lambda found, changes, time: stocks.put(found[0].get("stock")))
    try:
        assert stocks.get(timeout=PATIENCE) == 1
        eventually(lambda: watch.resume_token)  # It is kept only once the callback has returned.
        reset.set()
        assert stocks.get(timeout=PATIENCE) == 2
        assert tokens == [b"", b"1"] and watch.is_active
    finally:
        watch.unsubscribe()
    assert ended.wait(PATIENCE)
