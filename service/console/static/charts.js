// Values over time. The drawing stretches with its card, and the labels are text beside it.

const SIZE = 1000;
const millis = (time) => new Date(time).getTime();

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

function timeAxis(from, to) {
  const label = (time) => {
    const text = new Date(time).toISOString().replace("T", " ");
    return to - from > 864e5 ? text.slice(5, 16) : text.slice(11, to - from < 1e4 ? 22 : 19);
  };
  return h("div", { class: "times" }, [0, 0.5, 1].map((share) => h("span", {}, label(from + share * (to - from)))));
}

/** `labels` stand beside the plot: from the top down, on its lines or, as `bands`, between them. */
function plot({ name, from, to, labels, bands }, ...shapes) {
  const parts = labels.length - (bands ? 0 : 1);
  const lines = Array.from({ length: parts + 1 }, (_, at) =>
    svg("line", { class: "rule", x1: 0, x2: SIZE, y1: (at * SIZE) / parts, y2: (at * SIZE) / parts }),
  );
  return h(
    "div",
    { class: "chart" },
    h("div", { class: bands ? "scale bands" : "scale" }, labels.map((label) => h("span", {}, label))),
    svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": name }, lines, shapes),
    timeAxis(from, to),
  );
}

function timeScale(times, least) {
  const to = Math.max(...times);
  const from = Math.min(...times, to - least);
  return { from, to, x: (time) => ((time - from) / (to - from)) * SIZE };
}

const scaleOf = (top) => [top, top / 2, 0].map(brief);

/** Each value holds until the next. `bands` name equal parts of the range 0 to 1, from the top. */
function stepChart(name, points, { bands, top = 1 } = {}) {
  const { from, to, x } = timeScale(points.map((point) => millis(point.time)), 6e4);
  const y = (point) => SIZE * (1 - point.value / top);
  const steps = points.map((point) => `H${x(millis(point.time))}V${y(point)}`).join("");
  const start = x(millis(points[0].time));
  const tips = points.map((point, at) => {
    const [left, right] = [points[at - 1] ?? point, point].map((each) => x(millis(each.time)));
    return svg("rect", { class: "tip", x: left, width: right - left, height: SIZE }, svg("title", {}, `${stamp(point.time)}: ${brief(point.value)}`));
  });
  return plot(
    { name, from, to, labels: bands ?? scaleOf(top), bands },
    svg("path", { class: "area", d: `M${start} ${SIZE}${steps}V${SIZE}Z` }),
    svg("path", { class: "line", d: `M${start} ${y(points[0])}${steps}` }),
    tips,
  );
}

/** Flows in equal slots of time. A spell's flows are spread evenly over its time. */
function activityChart(spells, slots = 48) {
  const { from, to, x } = timeScale(spells.flatMap((spell) => [millis(spell.start), millis(spell.end)]), 10);
  const flows = Array(slots).fill(0);
  for (const spell of spells) {
    const [start, end] = [spell.start, spell.end].map((time) => Math.min((x(millis(time)) * slots) / SIZE, slots - 1e-6));
    for (let slot = Math.floor(start); slot <= end; slot++) {
      flows[slot] += spell.flows * (end > start ? (Math.min(end, slot + 1) - Math.max(start, slot)) / (end - start) : 1);
    }
  }
  const top = roundUp(Math.max(...flows));
  const bars = flows.map((count, slot) =>
    svg(
      "rect",
      { class: "bar", x: (slot * SIZE) / slots, width: SIZE / slots - 3, y: SIZE * (1 - count / top), height: (SIZE * count) / top },
      svg("title", {}, `About ${counted(Math.round(count), "flow")}`),
    ),
  );
  return plot({ name: "Flows over time", from, to, labels: scaleOf(top) }, bars);
}

/** One lane for each label, and in it a bar for each span. */
function laneChart(name, spans) {
  const labels = [...new Set(spans.map((span) => span.label))];
  const { from, to, x } = timeScale(spans.flatMap((span) => [millis(span.first_seen), millis(span.last_seen)]), 1e3);
  const lane = SIZE / labels.length;
  const bars = spans.map((span) => {
    const width = Math.max(x(millis(span.last_seen)) - x(millis(span.first_seen)), 10);
    const place = { x: Math.min(x(millis(span.first_seen)), SIZE - width), width, y: lane * (labels.indexOf(span.label) + 0.25), height: lane / 2 };
    const tip = svg("title", {}, `${span.label}: ${stamp(span.first_seen)} to ${stamp(span.last_seen)}`);
    return svg("rect", { class: `bar ${span.severity ?? ""}`, ...place }, tip);
  });
  const chart = plot({ name, from, to, labels, bands: true }, bars);
  chart.style.setProperty("--height", `${(labels.length > 6 ? 20 : 34) * labels.length}px`);
  return chart;
}
