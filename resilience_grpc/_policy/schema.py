"""The keys of a policy file, with their types, defaults and meanings.

The same classes describe one level as written and a method's settings once the levels are merged.
Editors show the text under each key through the JSON Schema, and the reference is made from it.
"""

from typing import Annotated, Any, Literal, TypeVar, get_args

from grpc import StatusCode
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from . import values
from .problems import quote
from .values import CountOrOff, Duration, DurationOrOff, DurationOrZero, Margin, Percentile, Priority, Switch

# A required key may come from another level, so it has a default, and its absence is found after merging.
REQUIRED = "required"

_PER = "Whether each method has its own, or a service's methods share one."
_MODE = "`observe` reports what this would refuse, and refuses nothing. Unset, the level's `mode` applies."
_LEVEL_MODE = "The mode of the mechanisms that set none. Unset, the side's applies, or else the file's."
_SIDE_MODE = "The mode of this side. Unset, the file's applies."
_BY = "Keeps separate state for each value of this metadata key, such as one for each tenant."
_RUNS_TO_DEADLINE = "Whether these calls last until their deadline by design. Adaptive limits ignore them."
_FAULT = (
    "Makes {} fail or wait, to rehearse an outage. It acts only if the program passed `allow_faults=True`."
)
_DEFAULTS = "Settings for every method, named in this file or not."
_SERVICES = "Settings for each service, under its exact full name or a wildcard like `google.pubsub.*`."
_METHODS = "Settings for single methods, each under its name in exact letter case."


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def _mechanism(value: object) -> object:
    if values.is_off(value):
        return None
    if not isinstance(value, dict):
        raise ValueError(f"expected settings, {{}} for the defaults, or off, not {quote(value)}")
    return value


def _one_of(*words: str) -> object:
    return values.choice({word: word for word in words})


_S = TypeVar("_S", bound=Section)
Mechanism = Annotated[_S | None, BeforeValidator(_mechanism)]
Per = Annotated[Literal["method", "service"], _one_of("method", "service"), Field(description=_PER)]
Mode = Annotated[
    Literal["enforce", "observe"] | None, _one_of("enforce", "observe"), Field(description=_MODE)
]
By = Annotated[str | None, values.or_off(values.metadata_key), Field(description=_BY)]
NameOrOff = Annotated[str | None, values.or_off(values.name)]
Share = Annotated[float, values.ratio(0, 1)]
Balance = Literal["least_latency", "least_requests", "round_robin"]
Rate = Annotated[float, values.number(0.0001, 10_000_000)]
Attempts = Annotated[int, values.whole_number(1, 100)]
Threshold = Annotated[int, values.whole_number(1, 1000)]
Count = Annotated[int, values.count]
Size = Annotated[int, values.size]
DurationOrNone = Annotated[float, values.duration_or_none]
OptionalSwitch = Annotated[bool | None, values.switch]
MetadataKeys = Annotated[frozenset[Annotated[str, values.metadata_key]], values.list_of(values.metadata_key)]
Addresses = Annotated[frozenset[Annotated[str, values.address]], values.list_of(values.address)]
Codes = Annotated[frozenset[Annotated[StatusCode, values.error_code]], values.list_of(values.error_code)]

FAILURE_CODES = frozenset(
    {
        StatusCode.UNAVAILABLE,
        StatusCode.INTERNAL,
        StatusCode.UNKNOWN,
        StatusCode.DATA_LOSS,
        StatusCode.DEADLINE_EXCEEDED,
    }
)


class Backoff(Section):
    initial: DurationOrZero = 0.025
    """Cap on the first wait."""
    max: DurationOrZero = 1.0
    """Cap on any wait."""
    multiplier: Annotated[float, values.number(1, values.MAX_MULTIPLIER)] = 2.0
    """Growth of the cap with each retry."""


class Retry(Section):
    max_attempts: Attempts = 3
    """Attempts, the first included, counted across every layer of the request."""
    codes: Codes = frozenset({StatusCode.UNAVAILABLE})
    """Codes to retry. A call that the server refused before its handler is retried in any case."""
    backoff: Backoff = Backoff.model_construct()
    """The wait before a retry, which is uniform between zero and a growing cap."""
    attempt_timeout: DurationOrOff = None
    """Limit on one attempt; one that runs out is retried. Under `defaults` it skips streams."""
    replay_buffer: Size = 256 * 1024
    """How much of a stream's requests is kept for a retry. Past it there is none."""
    count_repeats: Switch = False
    """Whether a call that repeats a failed one within a request counts as its retry."""


class Hedge(Section):
    after: Annotated[float | Percentile, values.delay_or_percentile] = Percentile(0.95)
    """How long an attempt runs alone: a fixed time, or a percentile of recent latency."""
    max_attempts: Attempts = 2
    """Attempts, the first included, counted across every layer of the request."""
    codes: Codes = frozenset({StatusCode.UNAVAILABLE})
    """Failures that start the next attempt at once instead of ending the call."""
    count_repeats: Switch = False
    """As `retry.count_repeats`, which a hedged method does not inherit."""


class RetryBudget(Section):
    ratio: Annotated[float, values.ratio(0, 100)] = 0.1
    """Retries and hedges allowed, as a share of first attempts."""
    min_per_second: Annotated[float, values.number(0, 1_000_000)] = 1.0
    """A reserve on top of that share, so that a quiet client can retry."""
    window: Duration = 10.0
    """How far back both are counted."""
    per: Per = "service"


class CircuitBreaker(Section):
    failure_rate: Annotated[float | None, values.or_off(values.ratio(0.0001, 1))] = 0.5
    """Opens at this share of failures in the window."""
    min_calls: Count = 20
    """Attempts in the window before the rate counts."""
    window: Duration = 10.0
    """How far back the rate looks. It rolls in ten buckets."""
    consecutive_failures: CountOrOff = None
    """Opens at this many failures in a row."""
    slow_call: DurationOrOff = None
    """A unary attempt that takes this long is a failure, even if it succeeds."""
    codes: Codes = FAILURE_CODES
    """Codes that count as failures."""
    open_for: Duration = 5.0
    """The pause before probing."""
    max_open_for: DurationOrOff = None
    """Lets the pause double each time that the breaker reopens, up to this."""
    probes: Threshold = 1
    """Trial calls that must succeed for it to close."""
    ramp_for: DurationOrOff = None
    """Time over which traffic returns once it has closed, from 10% to all."""
    per: Per = "method"
    by: By = None
    mode: Mode = None


class Limit(Section):
    limit: Annotated[int | Literal["adaptive"], values.limit, REQUIRED] = 0
    """Calls in flight. `adaptive` sets none until callers are being hurt, and then finds one."""
    min_limit: Count = 1
    """The lowest that an adaptive limit may go."""
    max_limit: Count = 100_000
    """The highest that an adaptive limit may go."""
    mode: Mode = None


class LoadShedding(Limit):
    limit: Annotated[int | Literal["adaptive"], values.limit] = "adaptive"
    max_wait: Duration = 1.0
    """The longest that a call may queue. Under lasting overload the wait is far shorter. Unless it is set, an
    adaptive limit holds a call for as long as its deadline allows."""
    max_queue: Count = 1000
    """How many calls may queue. When it is full, a call displaces one of lower priority."""
    by: By = None
    """A metadata key that names the tenant. Those that use the most work time are shed first."""


class Concurrency(Limit):
    max_wait: Annotated[float | None, values.or_off(values.duration_or_zero)] = None
    """How long a call may wait for a permit. When off, it is refused at once."""
    max_queue: Count = 100
    """How many calls may wait. Needs `max_wait`."""
    per: Per = "service"
    by: By = None


class ServerConcurrency(Concurrency):
    per: Per = "method"


class RateLimit(Section):
    per_second: Annotated[Rate, REQUIRED] = 0.0
    """The steady rate, in this process alone unless it is `shared`."""
    burst: CountOrOff = None
    """Calls that may start at once after a lull. When off, one second's worth."""
    per: Per = "service"
    by: By = None
    shared: Switch = False
    """Makes it one quota for all the processes that use the same store."""
    mode: Mode = None


class ServerRateLimit(RateLimit):
    per: Per = "method"


class Throttle(Section):
    k: Annotated[float, values.number(1, 100)] = 2.0
    """The server is offered about this many times what it accepts."""
    window: Duration = 10.0
    """How far back offers and acceptances are counted."""
    min_per_second: Rate = 2.0
    """Calls that always go through, so that a recovery is seen."""
    codes: Codes = frozenset({StatusCode.RESOURCE_EXHAUSTED})
    """Codes that mean that the server refused. A call that it shed always counts."""
    per: Per = "service"
    mode: Mode = None


class Fallback(Section):
    cache_for: DurationOrOff = None
    """Answers with the last good response to the same request, if it is no older than this."""
    handler: NameOrOff = None
    """The name of a function registered with `@resilience.fallback`."""
    response: Annotated[dict[str, Any] | None, values.or_off(values.message)] = None
    """A stub: the response's fields as in proto JSON, or `{}` for the empty response. It replaces an
    inherited one whole."""
    codes: Codes = FAILURE_CODES
    """Failures to answer. A refusal is answered in any case."""
    max_concurrent: Count = 10
    """Calls of the handler at once, for each method. Past it the handler is skipped."""


class Batch(Section):
    handler: Annotated[str, values.name, REQUIRED] = ""
    """The name of a function registered with `@resilience.batcher`."""
    window: Duration = 0.01
    """How long the first call waits for others."""
    max_size: Count = 100
    """A batch of this many calls is sent at once."""


class Isolation(Section):
    threads: Annotated[int, values.whole_number(1, 10_000)] = 10
    """Threads in the pool."""
    queue: Annotated[int, values.whole_number(0, 1_000_000)] = 0
    """Calls that may wait for a thread. More are refused with RESOURCE_EXHAUSTED."""
    per: Per = "service"


class HealthCheck(Section):
    interval: Duration = 10.0
    """Time between probes."""
    unhealthy_threshold: Threshold = 3
    """Failed probes in a row that make the service unhealthy."""
    healthy_threshold: Threshold = 2
    """Good probes in a row that make it healthy again."""


class Cache(Section):
    max_entries: Count = 10_000
    """Responses kept. The least recently used goes first."""
    max_size: Size = 32 * 1024 * 1024
    """Cap on their size together."""


class Fault(Section):
    share: Share = 1.0
    """The share that gets the fault."""
    code: Annotated[StatusCode | None, values.or_off(values.error_code)] = None
    """The status that they fail with. A fault needs this or `delay`."""
    delay: DurationOrNone = 0.0
    """How long they wait before they fail or go on."""
    after_messages: CountOrOff = None
    """Lets a response stream deliver this many messages first."""


class Resume(Section):
    set: Annotated[dict[str, str] | None, values.or_off(values.field_copies)] = None
    """Each field of the request to set, with the field of the last response to copy into it."""
    handler: NameOrOff = None
    """The name of a function registered with `@resilience.resumer`."""


class Stream(Section):
    first_message: DurationOrOff = None
    """The longest wait for the first message, from the start of each attempt."""
    idle: DurationOrOff = None
    """The longest that the caller waits for the next message."""
    resume: Mechanism[Resume] = None
    """Reopens a broken stream from the last message that the caller received."""


class Eject(Section):
    consecutive_failures: Threshold = 5
    """Failures in a row that eject a replica."""
    duration: Duration = Field(default=5.0, alias="for")  # A keyword in Python.
    """How long the first ejection lasts. Repeated ones last longer."""
    max_for: Duration = 80.0
    """The longest that an ejection lasts."""
    max_share: Share = 0.5
    """The largest share of the replicas that may be ejected at once."""


class Replicas(Section):
    balance: Annotated[Balance, _one_of(*get_args(Balance))] = "least_latency"
    """How a replica is picked: by recent latency and calls in flight, by calls in flight alone, or in
    turn."""
    affinity: By = None
    """A metadata key. Calls with the same value for it go to the same replica, unless that is much busier
    than the rest. The channel then connects to every replica, up to 1,000."""
    resolve_every: Duration = 10.0
    """Time between look-ups of the addresses."""
    slow_start: DurationOrNone = 5.0
    """Time over which a new or returning replica works up to its full share of calls."""
    watch_health: Switch = True
    """Whether a replica that reports NOT_SERVING through grpc.health.v1 is avoided."""
    max_connections: Threshold = 32
    """The most replicas that one channel connects to. Of a larger fleet it takes a random subset. It does not
    apply with `affinity`."""
    eject: Mechanism[Eject] = Eject.model_construct()
    """Stops using a replica that fails more than its peers, for a while. It is on by default."""


class ClientSettings(Section):
    mode: Mode = Field(default=None, description=_LEVEL_MODE)
    timeout: DurationOrOff = None
    """Limit on the whole call, with all its attempts. An earlier deadline from the caller or the request
    being served wins. Under `defaults` it skips streams."""
    idempotent: OptionalSwitch = None
    """`true`: the call may run twice, which `hedge`, `attempt_timeout`, `collapse`, `batch` and `cache_for`
    require. `false`: it is retried only if the server never started it. Unset: it is retried on `codes`, as
    in gRPC."""
    read_only: OptionalSwitch = None
    """Whether the call changes nothing, so that it is idempotent and may be cancelled when its request's
    caller leaves. Unset, `collapse`, `cache_for` or a proto's `NO_SIDE_EFFECTS` says so."""
    detached: Switch = False
    """Whether these calls ignore the deadline and cancellation of the request being served."""
    runs_to_deadline: Switch = Field(default=False, description=_RUNS_TO_DEADLINE)
    wait_for_ready: OptionalSwitch = None
    """Whether a call waits for a connection instead of failing at once. Used when the caller does not say."""
    baggage: Switch = False
    """Whether the attempt count and the deadline also travel in W3C baggage."""
    classifier: NameOrOff = None
    """The name of a function registered with `@resilience.classifier`, which may overrule what an error's
    code means."""
    stream: Mechanism[Stream] = None
    """Limits the silences of response streams, and resumes those that break."""
    retry: Mechanism[Retry] = None
    """Sends a failed call again after a wait. Replaces an inherited `hedge`."""
    hedge: Mechanism[Hedge] = None
    """Starts another attempt beside a slow one, and takes the first answer. Replaces an inherited `retry`."""
    retry_budget: Mechanism[RetryBudget] = RetryBudget.model_construct()
    """Keeps retries and hedges to a share of the traffic. It is on wherever they are."""
    circuit_breaker: Mechanism[CircuitBreaker] = None
    """Fails calls at once with UNAVAILABLE while their dependency is failing."""
    concurrency: Mechanism[Concurrency] = None
    """A bulkhead: limits the attempts in flight, and refuses more with RESOURCE_EXHAUSTED."""
    rate_limit: Mechanism[RateLimit] = None
    """Limits the attempts started each second, and refuses more with RESOURCE_EXHAUSTED."""
    throttle: Mechanism[Throttle] = None
    """Refuses a share of calls locally while the server is refusing many."""
    fallback: Mechanism[Fallback] = None
    """Answers a unary call that failed or was refused: from the cache, or else the handler, or else the stub
    response."""
    collapse: Switch = False
    """Whether identical unary calls in flight share one."""
    batch: Mechanism[Batch] = None
    """Turns unary calls made close together into one call of a function of yours."""
    ignore_metadata: MetadataKeys = frozenset()
    """Metadata that does not make two calls different for `collapse`, `batch` and `cache_for`. Tracing
    headers never do."""
    isolation: Mechanism[Isolation] = None
    """Runs a `@resilience.command` function in a thread pool of its own, in place of `concurrency`. It is
    never only observed, and has no effect on gRPC calls."""
    health_check: Mechanism[HealthCheck] = None
    """Probes each service through grpc.health.v1, and holds its breakers open while it is unhealthy. It
    cannot be set on a method."""
    fault: Mechanism[Fault] = Field(default=None, description=_FAULT.format("attempts"))


class ServerSettings(Section):
    mode: Mode = Field(default=None, description=_LEVEL_MODE)
    timeout: DurationOrOff = None
    """Cap on the time passed on to the handler's calls. It does not stop the handler. Under `defaults` it
    skips streams."""
    min_time_remaining: DurationOrOff = None
    """Refuses a call that has less time left when its handler is due to start."""
    priority: Annotated[Priority, values.choice(values.PRIORITIES)] = Priority.NORMAL
    """Who is shed last under overload. The handler's calls inherit it."""
    trust_priority: OptionalSwitch = None
    """Whether a caller may raise the priority. Unset, the server's setting applies."""
    probe: OptionalSwitch = None
    """It is a health check, which load shedding and the limits under `defaults` never refuse. Unset, that
    holds for gRPC's health service, for the probes of well-known servers such as KServe, and for a critical
    route named like `/healthz`."""
    runs_to_deadline: Switch = Field(default=False, description=_RUNS_TO_DEADLINE)
    concurrency: Mechanism[ServerConcurrency] = None
    """Limits the handlers that run at once, and refuses more with RESOURCE_EXHAUSTED."""
    rate_limit: Mechanism[ServerRateLimit] = None
    """Limits the calls accepted each second. A refusal tells the caller how long to wait."""
    fault: Mechanism[Fault] = Field(default=None, description=_FAULT.format("calls"))


class ClientService(ClientSettings):
    methods: dict[str, ClientSettings] = Field(default={}, description=_METHODS)


class ServerService(ServerSettings):
    methods: dict[str, ServerSettings] = Field(default={}, description=_METHODS)


class Target(Section):
    defaults: ClientSettings = ClientSettings.model_construct()
    """Settings for every call to this target, which beat any outside `targets`."""
    services: dict[str, ClientService] = {}
    """Settings for this target's services and methods, written as in `client.services`."""
    replicas: Replicas = Replicas.model_construct()
    """What differs from `client.replicas` for this target. It takes the same keys."""
    addresses: Addresses = frozenset()
    """Under `instrument()` and `run`, channels to this target spread their calls over these addresses
    instead. A name stands for every address that it resolves to."""


class Client(Section):
    mode: Mode = Field(default=None, description=_SIDE_MODE)
    defaults: ClientSettings = Field(default=ClientSettings.model_construct(), description=_DEFAULTS)
    services: dict[str, ClientService] = Field(default={}, description=_SERVICES)
    replay_memory: Size = 64 * 1024 * 1024
    """Cap on the replay buffers of all calls together."""
    cache: Cache = Cache.model_construct()
    """The one store of last good responses, which `fallback.cache_for` fills."""
    replicas: Replicas = Replicas.model_construct()
    """How a channel with replicas spreads calls over a service's addresses."""
    targets: dict[str, Target] = {}
    """Overriding settings for single backends, each under its channel's exact target name."""


class Server(Section):
    mode: Mode = Field(default=None, description=_SIDE_MODE)
    defaults: ServerSettings = Field(default=ServerSettings.model_construct(), description=_DEFAULTS)
    services: dict[str, ServerService] = Field(default={}, description=_SERVICES)
    routes: dict[str, ServerSettings] = {}
    """Settings for HTTP requests, each under a pattern such as `POST /checkout` or `/books/*`."""
    deadline_margin: Annotated[Margin, values.margin] = Margin(0.05, 0.005)
    """Time that a hop keeps back from the calls it makes, so that a timeout further down returns as a reply.
    A ratio keeps back at least 5 ms."""
    finish_within: DurationOrZero = 10.0
    """Time that a request which may have written gets to finish its work after its deadline. Each call that
    it begins in that time is sent once. With `0s`, they are refused."""
    trust_priority: Switch = False
    """Whether a caller may raise a call's priority. Any caller may lower it."""
    trust_http_headers: Switch = False
    """Whether the deadline and attempt headers of an HTTP request are believed. Set it only behind a proxy
    that controls them."""
    trust_baggage: Switch = False
    """Whether a request without our header takes its count and deadline from baggage."""
    load_shedding: Mechanism[LoadShedding] = None
    """One limit for the whole server, with a queue that serves higher priorities first. It never refuses
    health, reflection, channelz or admin calls."""


class PolicyFile(Section):
    version: Annotated[int, values.version] = 1
    """The version of the format. Every file must state it."""
    mode: Mode = None
    """With `observe`, breakers and limits only report what they would refuse. Unset is `enforce`."""
    client: Client = Client.model_construct()
    """The calls that this process makes."""
    server: Server = Server.model_construct()
    """The calls that this process serves."""
