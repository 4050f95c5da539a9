import { count, counted, duration, figure, joined, part, percentage, write } from "./text.js";

// Worst first. Each has a shape and a word as well as a colour.
export const SYMBOLS = {
  open: "✕",
  "half-open": "◐",
  failing: "▲",
  degraded: "◆",
  stale: "?",
  healthy: "✓",
  idle: "○",
};

const HOLDERS = { operator: "an operator", health_check: "its health check" };
const FEWEST_POINTS = 30;

export function drawCard(card, circuit) {
  const { breaker, counts, limit, processes, retries_left: retriesLeft } = circuit;
  const slash = circuit.method.lastIndexOf("/");
  const tripped = breaker?.states[circuit.condition.replace("-", "_")];
  const texts = {
    method: circuit.method.slice(slash + 1),
    service: circuit.method.slice(0, Math.max(slash, 0)),
    where: `${circuit.side}${processes > 1 ? ` ×${processes}` : ""}${circuit.target === null ? "" : ` → ${circuit.target}`}`,
    condition: `${SYMBOLS[circuit.condition]} ${circuit.condition}${tripped ? ` ${tripped}/${processes}` : ""}`,
    errors: wasJudged(counts) ? percentage(circuit.error_percentage) : "–",
    rate: figure(circuit.rate),
    breaker: breakerText(circuit),
    limit: limit ? `in flight ${count(limit.in_flight)}/${count(limit.limit)}${limit.is_adaptive ? " adaptive" : ""}` : "",
    budget: retriesLeft === null ? "" : `budget ${count(retriesLeft)}`,
    alerts: alerts(circuit),
    extras: extras(circuit),
  };
  for (const [name, text] of Object.entries(texts)) write(part(card, name), text);
  card.dataset.condition = circuit.condition;
  part(card, "method").title = circuit.method;
  part(card, "where").title = joined(counted(processes, "process", "processes"), circuit.target);
  part(card, "errors").classList.toggle("bad", circuit.error_percentage >= 1);

  for (const cell of card.querySelectorAll("[data-count]")) {
    write(cell.lastElementChild, count(counts[cell.dataset.count]));
    cell.classList.toggle("zero", counts[cell.dataset.count] === 0);
  }
  for (const cell of card.querySelectorAll("[data-latency]")) {
    write(cell.lastElementChild, duration(circuit.latency[cell.dataset.latency]));
  }
  const peak = Math.max(1, ...circuit.history.map((point) => point?.[0] ?? 0));
  part(card, "calls").setAttribute("d", area(circuit.history, 0, peak));
  part(card, "unserved").setAttribute("d", area(circuit.history, 1, peak));
}

// While a breaker refuses every call there is no error percentage, and 0% would read as health.
const wasJudged = (counts) => counts.success + counts.slow_success + counts.error + counts.timeout + counts.rejected > 0;

function breakerText({ breaker, side }) {
  if (!breaker) return side === "client" ? "no breaker" : "";
  const states = Object.entries(breaker.states).sort().reverse();
  const named = states.map(([state, many]) => `${states.length > 1 ? `${many} ` : ""}${state.replace("_", "-")}`);
  return `breaker ${named.join(", ")}`;
}

function alerts({ breaker, calls, condition, counts, left_out: leftOut, limit, processes, retries_left: retriesLeft }) {
  const among = (many) => (processes > 1 ? ` in ${many}/${processes}` : "");
  const held = (breaker?.held ?? []).map(
    ({ state, by, processes: many }) => `held ${state} by ${HOLDERS[by] ?? "something unknown"}${among(many)}`,
  );
  return joined(
    condition === "stale" && "last known figures",
    ...held,
    // The error percentage leaves these out, and alone would understate an outage.
    counts.short_circuited && `${percentage((100 * counts.short_circuited) / calls)} of calls short-circuited`,
    counts.fallbacks && counted(counts.fallbacks, "fallback", "fallbacks"),
    counts.would_reject && `would refuse ${count(counts.would_reject)}`,
    limit?.full && `limit full${among(limit.full)}`,
    limit?.waiting && `${count(limit.waiting)} queued`,
    retriesLeft === 0 && "no retries left",
    leftOut && `${counted(leftOut, "stale process", "stale processes")} left out`,
  );
}

function extras(circuit) {
  const { breaker, counts, method, processes } = circuit;
  const open = breaker?.states.open ?? 0;
  return joined(
    circuit.was_worse && "worse a moment ago",
    circuit.is_observed && "observe mode",
    circuit.is_streaming && "streaming",
    counts.retries && counted(counts.retries, "retry", "retries"),
    counts.hedges && counted(counts.hedges, "hedge", "hedges"),
    counts.cancelled && `${count(counts.cancelled)} cancelled`,
    counts.local_error && counted(counts.local_error, "local error", "local errors"),
    open && open < processes && `open at ${breaker.open_at.join(", ")}${open > breaker.open_at.length ? " …" : ""}`,
    open && breaker.name !== method && `shared as ${breaker.name}`,
  );
}

// A bar for each second, the newest on the right. A second without data is a gap.
function area(history, series, peak) {
  const width = 100 / Math.max(history.length, FEWEST_POINTS);
  const steps = history.map((point) => `V${(30 - (29 * (point?.[series] ?? 0)) / peak).toFixed(1)}h${width.toFixed(3)}`);
  return `M${(100 - width * history.length).toFixed(2)} 30${steps.join("")}V30Z`;
}
