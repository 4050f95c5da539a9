// Everything that a process sends reaches the page through `write`, as text.

export function write(element, text) {
  // Left alone when unchanged, so that a name can be selected and copied.
  if (element.textContent !== text) element.textContent = text;
}

export const part = (element, name) => element.querySelector(`[data-part="${name}"]`);

export const joined = (...pieces) => pieces.filter(Boolean).join(" · ");

// Makes the children of `parent` match `items`, keeping the element that already shows an item.
export function showList(parent, templateId, items, keyOf, draw) {
  const spare = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const template = document.getElementById(templateId).content.firstElementChild;
  const elements = items.map((item) => {
    const key = keyOf(item);
    const element = spare.get(key) ?? template.cloneNode(true);
    spare.delete(key);
    element.dataset.key = key;
    draw(element, item);
    return element;
  });
  for (const element of spare.values()) element.remove();
  elements.forEach((element, index) => {
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index] ?? null);
  });
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => (value < 10000 ? String(Math.round(value)) : compact.format(value));

export const figure = (value) => (value > 0 && value < 9.95 ? value.toFixed(1) : count(value));

export const counted = (value, one, many) => `${count(value)} ${value === 1 ? one : many}`;

export function percentage(value) {
  // Rounding must not claim that none failed, or that all did.
  if (value > 0 && value < 0.1) return "<0.1%";
  return `${value >= 99.5 && value < 100 ? ">99" : figure(value)}%`;
}

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds < 0.9995) return `${figure(seconds * 1000)}ms`;
  return seconds < 120 ? `${figure(seconds)}s` : `${count(seconds / 60)}min`;
}
