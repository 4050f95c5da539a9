// The filter and the open card are kept in the address, so that a view can be passed to a colleague.

const MAX_LENGTH = 200;
let listener = () => {};
let wasTyped = false;

export function place() {
  const found = new URLSearchParams(location.hash.slice(1));
  const read = (name) => (found.get(name) ?? "").slice(0, MAX_LENGTH);
  return { filter: read("filter"), card: read("card") };
}

// Back undoes a click, or a run of typing.
export function go(change, { isTyped = false } = {}) {
  const kept = Object.entries({ ...place(), ...change }).filter(([, value]) => value);
  history[isTyped && wasTyped ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(kept)}`);
  wasTyped = isTyped;
  listener();
}

export const toggleFilter = (filter) => go({ filter: place().filter === filter ? "" : filter });

export const serviceFilter = (name) => `service:${/\s/.test(name) ? `"${name}"` : name}`;

export function whenMoved(react) {
  listener = react;
  addEventListener("hashchange", () => {
    wasTyped = false;
    react();
  });
}
