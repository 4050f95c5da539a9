// Says in words where the trouble most likely starts, and why that is thought.

import { serviceFilter } from "./address.js";
import { slowness } from "./cards.js";
import { byId, count, counted, duration, listed, part, percentage, showList, showMessage, write, writeParts } from "./text.js";

const MOST = 3;

export function showOrigins({ conditions, map: { origins }, processes }) {
  showList(byId("origins"), "origin", origins.slice(0, MOST), (origin) => origin.name, drawOrigin);
  const names = origins.map((origin) => origin.name);
  const others = names.length > MOST ? `Other likely origins: ${listed(names.slice(MOST), 8)}.` : "";
  showMessage(byId("calm"), names.length ? others : calm(conditions, processes));
  write(byId("announcement"), names.length ? `Likely origin: ${listed(names)}` : "");
}

function calm({ degraded }, processes) {
  if (!processes.some((process) => process.status === "live")) return "No process is answering, so nothing is known.";
  const down = processes.filter((process) => ["stale", "unreachable"].includes(process.status)).length;
  return sentences(
    "No service is failing its callers",
    degraded && `${counted(degraded, "circuit is", "circuits are")} degraded`,
    down && `${counted(down, "process is", "processes are")} not answering`,
  );
}

function drawOrigin(element, origin) {
  const { beyond, callers, unhurt_callers: unhurt } = origin;
  writeParts(element, {
    name: origin.name,
    evidence: evidence(origin),
    callers: callers.length ? `${listed(callers, 6)}${unhurt ? ` (${unhurt} more ${unhurt > 1 ? "are" : "is"} well)` : ""}` : "",
    beyond: listed(beyond, 6),
  });
  part(element, "name").dataset.filter = serviceFilter(origin.name);
}

function evidence({ has_faults: hasFaults, is_held: isHeld, live, lost, seen_by_callers: sent, seen_by_itself: served }) {
  const isWell = served?.condition === "healthy";
  return sentences(
    hasFaults && "Faults are being injected on purpose",
    isHeld && "An operator is holding a breaker open",
    symptoms(sent ?? served),
    sent?.condition === "open" && !isHeld && "Breakers are open",
    lost && (live ? `${lost} of its ${live + lost} processes ${lost > 1 ? "are" : "is"} down` : "None of its processes answers"),
    isWell && !lost && "The calls that reach it succeed, so check the network and its callers' limits",
    !live && !lost && "No process of it is in view, so it may be down, or the cause may lie beyond it",
  );
}

function symptoms({ counts, oldest_in_flight: oldest, slow, stuck, unserved_percentage: unserved }) {
  return sentences(
    unserved && `${percentage(unserved)} of the affected calls fail or are refused`,
    counts.fallbacks && `Fallbacks answered ${count(counts.fallbacks)} of them`,
    stuck && `${counted(stuck, "call is", "calls are")} stuck, the oldest for ${duration(oldest)}`,
    slow && `Calls take ${slowness(slow)}`,
  ).slice(0, -1);
}

const sentences = (...each) => each.filter(Boolean).map((sentence) => `${sentence}.`).join(" ");
