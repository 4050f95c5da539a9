import proto
import pytest
from google.protobuf import any_pb2
from google.protobuf.duration_pb2 import Duration
from google.protobuf.empty_pb2 import Empty
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.source_context_pb2 import SourceContext
from google.protobuf.struct_pb2 import ListValue, Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp
from google.protobuf.type_pb2 import Option, Type
from google.protobuf.wrappers_pb2 import BoolValue, BytesValue, Int64Value, StringValue
from grpc import RpcError, StatusCode

from tests.support.cli import main
from tests.support.servers import LOOP, Script, path, unavailable

__protobuf__ = proto.module(package="stubs", manifest={"Genre", "Book", "Shelf"})


class Genre(proto.Enum):
    UNKNOWN = 0
    NOVEL = 1


class Book(proto.Message):
    title = proto.Field(proto.STRING, number=1)
    in_print = proto.Field(proto.BOOL, number=2)
    genre = proto.Field(Genre, number=3)
    type_ = proto.Field(proto.STRING, number=4)


class Shelf(proto.Message):
    books = proto.RepeatedField(Book, number=1)
    extras = proto.MapField(proto.STRING, proto.MESSAGE, number=2, message=any_pb2.Any)
    loan = proto.Field(proto.MESSAGE, number=3, message=Duration)


def packed(message):
    holder = any_pb2.Any()
    holder.Pack(message)
    return holder


def struct(**data):
    message = Struct()
    message.update(data)
    return message


def failing_call(rig, kind, fallback, runtime="sync", handler=None):
    policy = rig.policy(client=f"fallback: {{{fallback}}}")
    if handler:
        policy.fallback("spare")(handler)
    client = rig.client(runtime, rig.server("sync", Script(unavailable())), policy)
    read = kind.deserialize if issubclass(kind, proto.Message) else kind.FromString
    method = client.channel.unary_unary(path("unary_unary"), None, read)

    async def call():
        return await method(b"")

    return lambda: method(b"") if runtime == "sync" else LOOP.run(call())


def test_a_stub_is_a_new_proto_plus_message(rig, runtime):
    written = "{books: [{title: 1984, inPrint: true, genre: NOVEL, type: used}], loan: 5s}"
    call = failing_call(rig, Shelf, f"response: {written}", runtime)
    book = Book(title="1984", in_print=True, genre=Genre.NOVEL, type_="used")
    for _ in range(2):
        shelf = call()
        assert type(shelf) is Shelf and shelf == Shelf(books=[book], loan=Duration(seconds=5))
        shelf.books.append(book)


@pytest.mark.parametrize(
    ("returned", "title"),
    [(Book(title="mine"), "mine"), (Shelf(), "stub"), (Book.pb()(title="bare"), "stub"), ({}, "stub")],
    ids=["right", "another message", "unwrapped", "dict"],
)
def test_a_handler_must_return_the_methods_proto_plus_class(rig, runtime, returned, title):
    call = failing_call(rig, Book, "handler: spare, response: {title: stub}", runtime, lambda *_: returned)
    book = call()
    assert type(book) is Book and book.title == title


ORWELL = packed(Book.pb()(title="1984", in_print=True))
ORWELL_WRITTEN = '{"@type": type.googleapis.com/stubs.Book, title: 1984, in_print: true}'
FITS = [
    ("{seconds: 5, nanos: 500000000}", Duration(seconds=5, nanos=500_000_000)),
    ("{value: 5s}", Duration(seconds=5)),
    ("{}", Duration()),
    ("{seconds: 60}", Timestamp(seconds=60)),
    ("{value: 1970-01-01T00:01:00Z}", Timestamp(seconds=60)),
    ("{paths: [title, line_1]}", FieldMask(paths=["title", "line_1"])),
    ('{value: "title,pageCount"}', FieldMask(paths=["title", "page_count"])),
    ("{value: 1984}", StringValue(value="1984")),
    ("{value: 1984}", Int64Value(value=1984)),
    ("{value: true}", BoolValue(value=True)),
    ("{value: YWI=}", BytesValue(value=b"ab")),
    ('{pages: 3, title: "1984"}', struct(pages=3, title="1984")),
    ("{fields: {pages: 3}}", struct(pages=3)),
    ("{value: {pages: 3}}", struct(pages=3)),
    ("{value: 3}", struct(value=3)),
    ("{value: {value: {pages: 3}}}", struct(value={"pages": 3})),
    ("{values: [1, two]}", struct(list=[1, "two"])["list"]),
    ("{value: [1, [two]]}", struct(list=[1, ["two"]])["list"]),
    ("{string_value: 1984}", Value(string_value="1984")),
    ("{numberValue: 1984}", Value(number_value=1984)),
    ("{bool_value: false}", Value(bool_value=False)),
    ("{null_value: NULL_VALUE}", Value(null_value=0)),
    ("{list_value: [a]}", Value(list_value=struct(list=["a"])["list"])),
    ("{value: 1984}", Value(number_value=1984)),
    ("{value: null}", Value(null_value=0)),
    ("{pages: 3}", Value(struct_value=struct(pages=3))),
    ("{}", Empty()),
    ("{value: {}}", Empty()),
    (ORWELL_WRITTEN, ORWELL),
    (f"{{value: {ORWELL_WRITTEN}}}", ORWELL),
    ("{type_url: type.googleapis.com/stubs.Book, value: CgQxOTg0EAE=}", ORWELL),
    ('{"@type": stubs.Book, title: 1984, inPrint: true}', ORWELL),
    ('{"@type": google.protobuf.StringValue, value: 1984}', packed(StringValue(value="1984"))),
    ('{"@type": google.protobuf.Duration, value: 5s}', packed(Duration(seconds=5))),
    ('{"@type": google.protobuf.Duration, seconds: 5}', packed(Duration(seconds=5))),
    ('{"@type": google.protobuf.Struct, value: {pages: 3}}', packed(struct(pages=3))),
    ('{"@type": google.protobuf.Empty}', packed(Empty())),
    (f'{{"@type": google.protobuf.Any, value: {ORWELL_WRITTEN}}}', packed(ORWELL)),
    (f"{{options: [{{value: {ORWELL_WRITTEN}}}]}}", Type(options=[Option(value=ORWELL)])),
    (
        '{value: {"@type": google.protobuf.SourceContext, file_name: 1984}}',
        Option(value=packed(SourceContext(file_name="1984"))),
    ),
    (f"{{extras: {{gift: {ORWELL_WRITTEN}}}}}", Shelf(extras={"gift": ORWELL})),
    ("{loan: {seconds: 5}}", Shelf(loan=Duration(seconds=5))),
]


@pytest.mark.parametrize(("written", "expected"), FITS, ids=[f"{type(m).__name__} {w}" for w, m in FITS])
def test_a_stub_may_be_or_hold_a_well_known_type(rig, written, expected):
    response = failing_call(rig, type(expected), f"response: {written}")()
    assert type(response) is type(expected) and response == expected


@pytest.mark.parametrize(
    ("kind", "written", "cause"),
    [
        (Duration, "{minutes: 5}", 'no field named "minutes"'),
        (Duration, "{seconds: soon}", "whole number"),
        (Duration, "{seconds: 1, nanos: -1}", "Sign mismatch"),
        (Duration, "{value: 5}", 'end with letter "s"'),
        (FieldMask, "{paths: title}", "list of field names"),
        (ListValue, "{value: 3}", "ListValue must be"),
        (Value, "{number_value: many}", "cannot hold 'many'"),
        (Empty, "{title: Emma}", 'no field named "title"'),
        (any_pb2.Any, "{title: Emma}", 'needs "@type"'),
        (any_pb2.Any, '{"@type": stubs.Scroll}', "stubs.Scroll, which is not among"),
        (any_pb2.Any, '{"@type": stubs.Book, pages: 3}', 'no field named "pages"'),
        (Book, "{pages: 3}", 'no field named "pages"'),
    ],
)
def test_a_stub_that_does_not_fit_is_logged_and_leaves_the_error(rig, caplog, kind, written, cause):
    with pytest.raises(RpcError) as raised:
        failing_call(rig, kind, f"response: {written}")()
    assert raised.value.code() is StatusCode.UNAVAILABLE and cause in caplog.text


SHOP = """
syntax = "proto3";
import "google/protobuf/any.proto";
import "google/protobuf/timestamp.proto";
message Book { string title = 1; }
service Shop {
  rpc Find(Book) returns (google.protobuf.Any);
  rpc Due(Book) returns (google.protobuf.Timestamp);
}
"""


@pytest.mark.parametrize(
    ("method", "written", "fits"),
    [
        ("Find", '{"@type": Book, title: 1984}', True),
        ("Find", '{"@type": google.protobuf.Duration, value: 5s}', True),
        ("Find", '{"@type": Book, pages: 3}', False),
        ("Find", '{"@type": google.protobuf.Int32Value}', False),
        ("Due", "{seconds: 60}", True),
        ("Due", "{seconds: 999999999999999}", False),
        ("Due", "{value: [1]}", False),
    ],
)
def test_check_judges_stubs_by_the_protos(tmp_path, capsys, method, written, fits):
    protos, policy = tmp_path / "shop.proto", tmp_path / "policy.yaml"
    protos.write_text(SHOP)
    methods = f"{{{method}: {{fallback: {{response: {written}}}}}}}"
    policy.write_text(f"version: 1\nclient: {{services: {{Shop: {{methods: {methods}}}}}}}")
    status = main(["check", str(policy), "--proto", str(protos)])
    assert (status == 0, "does not fit" not in "".join(capsys.readouterr())) == (fits, fits)
