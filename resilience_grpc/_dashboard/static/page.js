import { SYMBOLS, drawCard } from "./cards.js";
import { showProcesses } from "./processes.js";
import { joined, showList, write } from "./text.js";

const POLL_MS = 400;
const PATIENCE_MS = 4000;

const byId = (id) => document.getElementById(id);
const filter = byId("filter");
let updatedAt = null;
let wake = () => {};

function show(state) {
  const conditions = Object.keys(SYMBOLS).filter((name) => state.conditions[name]);
  showList(byId("summary"), "condition", conditions, (name) => name, (button, name) => {
    button.dataset.condition = name;
    button.setAttribute("aria-pressed", filter.value === `is:${name}`);
    write(button, `${SYMBOLS[name]} ${state.conditions[name]} ${name}`);
  });
  showProcesses(state.processes);
  showList(byId("cards"), "card", state.circuits, (circuit) => circuit.id, drawCard);
  showMessage(byId("notice"), notice(state));

  const live = state.processes.filter((process) => process.status === "live").length;
  write(byId("clock"), `${live}/${state.processes.length} processes live · ${updatedAt}`);
  const troubles = ["open", "failing", "stale"].filter((name) => state.conditions[name]);
  document.title = joined(...troubles.map((name) => `${state.conditions[name]} ${name}`), "Circuits");
}

function notice({ circuits, matching, processes, total }) {
  if (total === 0) {
    const isConnected = processes.some((process) => process.status === "live");
    return isConnected ? "No calls yet. A circuit appears with its first call." : "No process has answered yet.";
  }
  if (circuits.length < matching) return `The worst ${circuits.length} of ${matching} circuits. Filter to find the rest.`;
  return matching < total ? `${matching} of ${total} circuits match the filter.` : "";
}

function showMessage(element, text) {
  write(element, text);
  element.hidden = !text;
}

function showLost(isLost) {
  const since = updatedAt ? ` Nothing here has changed since ${updatedAt}.` : "";
  document.body.classList.toggle("lost", isLost);
  showMessage(byId("lost"), isLost ? `✕ Lost contact with the dashboard's server.${since} Retrying.` : "");
  if (isLost) {
    write(byId("clock"), "Not live");
    document.title = "Not live · Circuits";
  }
}

async function refresh() {
  const query = new URLSearchParams({ filter: filter.value });
  const response = await fetch(`state?${query}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const state = await response.json();
  updatedAt = new Date().toLocaleTimeString([], { hour12: false });
  show(state);
}

function filterChanged() {
  // In the address, so that a view can be passed to a colleague.
  history.replaceState(null, "", `#${new URLSearchParams(filter.value ? { filter: filter.value } : {})}`);
  wake();
}

filter.value = (new URLSearchParams(location.hash.slice(1)).get("filter") ?? "").slice(0, filter.maxLength);
filter.addEventListener("input", filterChanged);
byId("summary").addEventListener("click", ({ target }) => {
  const name = target.dataset.condition;
  if (!name) return;
  filter.value = filter.value === `is:${name}` ? "" : `is:${name}`;
  filterChanged();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === filter) return;
  event.preventDefault();
  filter.focus();
});
// A hidden tab's timers are slowed to one a minute.
document.addEventListener("visibilitychange", () => wake());

async function follow() {
  for (;;) {
    const due = new Promise((resolve) => setTimeout((wake = resolve), POLL_MS));
    try {
      await refresh();
      showLost(false);
    } catch (error) {
      console.warn(error);
      showLost(true);
    }
    await due;
  }
}

follow();
