// A host between those that came to it and those that it went to. An end is {address, note, isSuspect}.

const GRAPH = { width: 600, lane: 26, most: 12 };

function hostGraph(source, address, callers, callees) {
  const distinct = (ends) =>
    ends.filter((end, at) => end.address !== address && ends.findIndex((each) => each.address === end.address) === at).slice(0, GRAPH.most);
  const sides = [distinct(callers), distinct(callees)];
  if (!sides.flat().length) return empty("No peers", "None of its recent flows are kept.");
  const height = Math.max(...sides.map((side) => side.length), 3) * GRAPH.lane;
  const [left, right] = [sides[0].length ? 205 : 0, sides[1].length ? GRAPH.width - 205 : GRAPH.width];
  const centre = { x: !sides[0].length ? 130 : !sides[1].length ? GRAPH.width - 130 : GRAPH.width / 2, y: height / 2 };
  const short = (text) => (text.length > 21 ? `${text.slice(0, 9)}…${text.slice(-11)}` : text);
  const end = (side) => (each, at) => {
    const [x, y] = [side ? right : left, centre.y + (at - (sides[side].length - 1) / 2) * GRAPH.lane];
    const bend = (x + centre.x) / 2;
    return svg(
      "g",
      { class: each.isSuspect && "suspect" },
      svg("path", { d: `M${centre.x} ${centre.y}C${bend} ${centre.y} ${bend} ${y} ${x} ${y}` }),
      svg(
        "a",
        { href: hostHref(source, each.address) },
        svg("title", {}, `${side ? "To" : "From"} ${each.address}`),
        svg("circle", { cx: x, cy: y, r: 5 }),
        svg("text", { x: x + (side ? 10 : -10), y: y + 4, "text-anchor": side ? "start" : "end" }, short(each.address), svg("tspan", { dx: 6 }, each.note)),
      ),
    );
  };
  const middle = svg(
    "a",
    { class: "centre", href: hostHref(source, address) },
    svg("circle", { cx: centre.x, cy: centre.y, r: 9 }),
    svg("text", { x: centre.x, y: centre.y - 16, "text-anchor": "middle" }, short(address)),
  );
  return [
    svg("svg", { class: "graph", viewBox: `0 0 ${GRAPH.width} ${height}` }, sides.map((ends, side) => ends.map(end(side))), middle),
    hint("Connections go from left to right. Red ones look like an attack."),
  ];
}

const peerEnds = (host) => (host?.peers ?? []).map((peer) => ({ address: peer.address, isSuspect: Boolean(peer.kind) }));
