// A frame as a heat map: a column for each flow and a row for each feature, beside what drove its score.

const CELL = { width: 9, height: 11 };
const LABELS = 132;

function heatMap({ levels, members, drivers }) {
  const driving = new Set(drivers.map((driver) => driver.feature));
  const cell = (flow, row, attributes) =>
    svg("rect", { x: LABELS + flow * CELL.width, y: row * CELL.height, width: CELL.width - 1, height: CELL.height - 1, ...attributes });
  const row = (at, name, meaning, tone, values) =>
    svg(
      "g",
      { class: tone },
      svg("title", {}, meaning),
      svg("text", { x: LABELS - 6, y: (at + 0.8) * CELL.height }, words(name)),
      values.map((level, flow) => cell(flow, at, { "fill-opacity": 0.06 + (0.94 * level) / 255 })),
    );
  const features = Object.entries(given.features).map(
    ([name, meaning], at) => at > 0 && row(at + 1, name, meaning, driving.has(name) && "drives", levels.map((flow) => flow[at])),
  );
  const viewBox = `0 0 ${LABELS + 50 * CELL.width} ${(features.length + 1) * CELL.height}`;
  const attack = row(0, "part of the attack", "The flows that make up the finding", "member", members.map((is) => 255 * is));
  return svg("svg", { class: "heat", viewBox, role: "img", "aria-label": "The frame as a heat map" }, attack, features);
}

function driverList(drivers) {
  if (!drivers.length) return hint("No single feature drove the score: hiding any one of them leaves it as it is.");
  const item = ({ feature, weight, level, usual }) =>
    h(
      "li",
      {},
      h("div", {}, h("strong", {}, words(feature)), " ", muted(level > usual ? "higher than usual" : "lower than usual")),
      meter(weight / drivers[0].weight, "drives"),
      muted(`${given.features[feature]}. Here ${level.toFixed(2)}, in training ${usual.toFixed(2)}.`),
    );
  return h("ol", { class: "drivers" }, drivers.map(item));
}

function frameCard(incident, frame) {
  if (!frame) {
    const cause = incident.detectors.includes("network")
      ? "It was stored by a release that kept none."
      : `A statistical detector found this (${incident.detectors.map(words).join(", ")}), not the network.`;
    return card("Frame", empty("No frame", cause));
  }
  return card(
    "The frame, and what drove its score",
    hint(
      `${counted(frame.levels.length, "flow")} up to ${stamp(frame.time)}, oldest on the left, scored ${frame.confidence.toFixed(3)}. `,
      "A feature's bar is how far the score's log-odds fall when it is hidden.",
      frame.explained_by !== incident.model && ` The bars are from today's checkpoint, ${frame.explained_by}.`,
    ),
    h("div", { class: "frame" }, heatMap(frame), driverList(frame.drivers)),
  );
}
