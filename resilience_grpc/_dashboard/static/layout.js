// Puts services in rows, callers above what they call. It depends on names and calls alone, so nothing moves
// when a service fails.

const SWEEPS = 6;

// Returns rows of places, and for each edge the places that it passes. A place is a service, or a gap that lets
// the edges bound for one service through a row.
export function layOut(names, edges, perRow) {
  const rowOf = assignRows(names.toSorted(), edges, perRow);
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

// Each goes in the first row that has room, below its callers. In a ring, one call has to point upwards.
function assignRows(names, edges, perRow) {
  const callers = Map.groupBy(edges, (edge) => edge.to);
  const callersOf = (name) => (callers.get(name) ?? []).map((edge) => edge.from).sort();
  const depths = new Map();
  const depthOf = (name) => {
    if (!depths.has(name)) {
      depths.set(name, -1);
      depths.set(name, 1 + Math.max(-1, ...callersOf(name).map(depthOf)));
    }
    return depths.get(name);
  };
  // From the bottom of each ring, so that the service where calls enter it comes out on top.
  const entered = (name) => callersOf(name).filter((caller) => !callers.has(caller)).length;
  names.toSorted((a, b) => entered(a) - entered(b)).forEach(depthOf);

  const [rowOf, sizes] = [new Map(), []];
  for (const name of names.toSorted((a, b) => depthOf(a) - depthOf(b))) {
    let row = 1 + Math.max(-1, ...callersOf(name).map((caller) => rowOf.get(caller) ?? -1));
    const isBesideCallee = () => edges.some(({ from, to }) => from === name && rowOf.get(to) === row);
    while (sizes[row] >= perRow || isBesideCallee()) row += 1;
    sizes[row] = (sizes[row] ?? 0) + 1;
    rowOf.set(name, row);
  }
  return rowOf;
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
