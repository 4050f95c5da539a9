"""Real calls on loopback that can bring about every trouble for which there is a metric."""

from tests.support.plans import registry_of
from tests.support.servers import Act, Script, eventually, path, unavailable


class Shop:
    def __init__(self, rig, provider):
        self._rig, self._provider = rig, provider
        self._script = Script()
        self._channels = []  # Their replicas are reported for as long as they last.
        self._serving = self._policy()
        self._backend = rig.server("sync", self._script, self._serving)
        self._clients = [
            self._client("retrying", "retry: {backoff: {initial: 1ms, max: 2ms}}, fallback: {response: {}}"),
            self._client("guarded", "circuit_breaker: {consecutive_failures: 3, open_for: 1h}"),
        ]

    def serve_well(self):
        for call in self._clients * 3:
            call.future(b"").result()

    def break_everything(self):
        self._script.play(unavailable())
        for call in self._clients * 20:
            call.future(b"").exception()
        self._client("chaos", "fault: {share: 100%, code: INTERNAL}", allow_faults=True).future(
            b""
        ).exception()
        registry_of(self._serving).reload_failed("broken")
        self.shed()
        self._hang()
        self._eject()

    def shed(self):
        script = Script(Act(hold=self._rig.gate()))
        policy = self._policy("server: {load_shedding: {limit: 1, max_wait: 1ms}}")
        client = self._rig.client("sync", self._rig.server("sync", script, policy))
        client.start()
        script.held()
        for _ in range(27):
            client.call()

    def _hang(self):
        script = Script(Act(hold=self._rig.gate()))
        policy = self._policy(client="concurrency: {limit: 3, max_wait: 5ms}")
        client = self._rig.client("sync", self._rig.server("aio", script), policy)
        for _ in range(4):
            client.start()
        script.held(3)

    def _eject(self):
        policy = self._policy(
            "client: {replicas: {balance: round_robin, eject: {consecutive_failures: 1, for: 1m}}}"
        )
        channel = policy.channel(
            [self._backend.address, self._rig.server("sync", Script()).address], target="pool"
        )
        self._channels.append(channel)

        def has_ejected():
            channel.unary_unary(path("unary_unary")).future(b"").exception()
            return any(each.ejections for each in policy.snapshot().replicas)

        eventually(has_ejected)

    def _policy(self, *text, **options):
        return self._rig.policy(*text, meter_provider=self._provider, **options)

    def _client(self, target, settings, **options):
        bare = self._rig.client("sync", self._backend).channel
        channel = self._policy(client=settings, **options).intercept_channel(bare, target)
        return channel.unary_unary(path("unary_unary"))
