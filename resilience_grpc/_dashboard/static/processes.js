import { count, duration, joined, part, showList, write } from "./text.js";

// Worst first.
const LABELS = {
  stale: "? stale",
  unreachable: "✕ unreachable",
  "policy-broken": "▲ policy broken",
  refusing: "◆ refusing",
  connecting: "○ connecting",
  live: "✓",
};

export function showProcesses(processes) {
  const order = Object.keys(LABELS);
  const sorted = processes.toSorted((a, b) => order.indexOf(statusOf(a)) - order.indexOf(statusOf(b)));
  showList(document.getElementById("processes"), "process", sorted, (each) => each.address, drawProcess);

  // A fleet shares one file, and so one error.
  const broken = new Map();
  for (const { address, policy_error: error, status } of processes) {
    if (error && status === "live") broken.set(error, [...(broken.get(error) ?? []), address]);
  }
  showList(document.getElementById("policy-errors"), "policy-error", [...broken], ([error]) => error, drawError);
}

function statusOf(process) {
  if (process.status !== "live") return process.status;
  if (process.policy_error) return "policy-broken";
  return process.refused ? "refusing" : "live";
}

function drawProcess(element, process) {
  element.dataset.status = statusOf(process);
  element.title = joined(
    process.host && `${process.host}, pid ${process.pid}`,
    process.host && `${process.reloads} reloads, ${process.failed_reloads} failed`,
    process.problem,
  );
  write(part(element, "status"), LABELS[statusOf(process)]);
  write(part(element, "address"), process.address);
  write(part(element, "detail"), detail(process));
}

function detail({ load_shedding: shedding, problem, refused, silent_for: silentFor, status }) {
  if (status === "stale") return joined(`last heard ${silentFor < 10 ? `${Math.round(silentFor)}s` : duration(silentFor)} ago`, problem);
  if (status !== "live") return problem ?? "";
  return joined(
    shedding && `load ${count(shedding.in_flight)}/${count(shedding.limit)}`,
    shedding?.waiting && `${count(shedding.waiting)} queued`,
    refused && `${count(refused)} ${shedding ? "shed or limited" : "limited"}`,
  );
}

function drawError(element, [error, addresses]) {
  const where = addresses.length > 3 ? `${addresses.length} processes` : addresses.join(", ");
  write(part(element, "where"), `▲ Policy reload failed at ${where}. The last good policy is still in use.`);
  write(part(element, "error"), error);
}
