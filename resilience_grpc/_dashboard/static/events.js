import { counted, joined, part, shortName, showList, write, writeParts } from "./text.js";

export const timeOfDay = (date) => date.toLocaleTimeString([], { hourCycle: "h23" });

export function showEvents(list, events) {
  showList(list, "event", events, (event) => event.number, drawEvent);
}

function drawEvent(element, { address, age, circuit, is_bad: isBad, processes, service, text }) {
  // Written only when it is wrong, or the delay of each answer would make it flicker.
  const at = Date.now() - 1000 * age;
  if (!(Math.abs(element.dataset.at - at) < 5000)) {
    element.dataset.at = at;
    write(part(element, "time"), timeOfDay(new Date(at)));
  }
  element.classList.toggle("bad", isBad);
  writeParts(element, {
    text,
    subject: circuit ? joined(nameOf(circuit.method), circuit.target) : "",
    where: service ? `in ${service}, ${processes > 1 ? counted(processes, "process", "processes") : address}` : `(${circuit.side})`,
  });
}

// Without its package.
const nameOf = (method) => (shortName(method) === method ? method : method.replace(/^[^/]*\./, ""));
