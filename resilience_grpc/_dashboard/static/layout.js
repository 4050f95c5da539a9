// Puts services in rows, callers above what they call. It depends on names and calls alone, so nothing moves
// when a service fails.

const SWEEPS = 6;

// Returns rows of places, and for each edge the places that it passes. A place is a service, or a gap that lets
// the edges bound for one service through a row.
export function layOut(names, edges, width) {
  const rowOf = assignRows(names.toSorted(), edges, width);
  const places = new Map();
  const placeAt = (name, row) => {
    const key = JSON.stringify(row === rowOf.get(name) ? [name] : [name, row]);
    if (!places.has(key)) places.set(key, { key, name, row, isGap: row !== rowOf.get(name), above: [], below: [] });
    return places.get(key);
  };
  for (const [name, row] of rowOf) placeAt(name, row);
  const routes = edges.map(({ from, to }) => {
    const [start, end] = [rowOf.get(from), rowOf.get(to)];
    const route = [placeAt(from, start)];
    for (let row = start; row !== end; ) route.push(placeAt(to, (row += Math.sign(end - start))));
    const downwards = start < end ? route : route.toReversed();
    downwards.slice(1).forEach((place, index) => {
      place.above.push(downwards[index]);
      downwards[index].below.push(place);
    });
    return route;
  });
  const sorted = [...places.values()].sort((a, b) => a.row - b.row || (a.key < b.key ? -1 : 1));
  return { rows: untangle([...Map.groupBy(sorted, (place) => place.row).values()]), routes };
}

// Each goes in the first row that has room, below its callers.
function assignRows(names, edges, width) {
  const callers = Map.groupBy(edges, (edge) => edge.to);
  const below = (levels, name) => 1 + Math.max(-1, ...(callers.get(name) ?? []).map(({ from }) => levels.get(from) ?? -1));
  const depths = new Map();
  for (const name of callersFirst(names, edges, callers)) depths.set(name, below(depths, name));

  const [rowOf, used] = [new Map(), []];
  for (const name of names.toSorted((a, b) => depths.get(a) - depths.get(b))) {
    let row = below(rowOf, name);
    const isBesideCallee = () => edges.some(({ from, to }) => from === name && rowOf.get(to) === row);
    while (used[row] + widthOf(name) > width || isBesideCallee()) row += 1;
    used[row] = (used[row] ?? 0) + widthOf(name);
    rowOf.set(name, row);
  }
  return rowOf;
}

// About what a service takes, in pixels, with the space beside it.
const widthOf = (name) => Math.min(190, Math.max(100, 30 + 8 * name.length));

// A ring is cut at the call that leads back to where it was entered, and that call points upwards.
function callersFirst(names, edges, callers) {
  const calls = Map.groupBy(edges, (edge) => edge.from);
  const [seen, finished] = [new Set(), []];
  const visit = (name) => {
    if (seen.has(name)) return;
    seen.add(name);
    for (const { to } of calls.get(name) ?? []) visit(to);
    finished.push(name);
  };
  names.toSorted((a, b) => callers.has(a) - callers.has(b)).forEach(visit);
  return finished.reverse();
}

// Moves each place towards the mean of its neighbours, which removes most crossings.
function untangle(rows) {
  const number = (row) => row.forEach((place, index) => (place.x = (index + 0.5) / row.length));
  rows.forEach(number);
  for (let sweep = 0; sweep <= SWEEPS; sweep += 1) {
    const [side, order] = sweep % 2 ? ["below", rows.toReversed()] : ["above", rows];
    const pull = (place) => place[side].reduce((sum, other) => sum + other.x, 0) / place[side].length || place.x;
    for (const row of order) number(row.sort((a, b) => pull(a) - pull(b)));
  }
  return rows;
}
