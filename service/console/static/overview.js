// The live site at a glance.

const LEVELS = ["emergency", "high", "medium", "low", "safe"];
const PERIODS = { 24: "24 hours", 168: "7 days", 720: "30 days" };

function sensorTable(sensors) {
  if (!sensors.length) {
    return empty("No sensor has reported", "Run flowsight monitor, send agents through Redis, post flows to /v1/flows, or drop a capture on this page.");
  }
  return table(sensors, {
    Sensor: (sensor) => [h("span", { class: "text" }, sensor.name), " ", muted(sensor.interfaces.join(", ") || sensor.way)],
    State: (sensor) => [badge(sensor.state), " ", muted(sensor.state === "silent" ? `since ${stamp(sensor.last_heard)}` : sensor.troubles.join("; "))],
    "Packets/s#": (sensor) => number(Math.round(sensor.packets_per_second)),
    "Flows/s#": (sensor) => number(sensor.flows_per_second),
  });
}

function driftCard({ value, drifted, flows, features }) {
  if (value === null) return card("Drift from the training data", empty("Not known yet", `${counted(flows, "flow")} sampled so far.`));
  return card(
    "Drift from the training data",
    drifted
      ? h("p", { class: "banner warn" }, "This traffic is unlike what the model was trained on. Check the mirror port and offloads, then calibrate.")
      : hint("This traffic resembles what the model was trained on. From 0.5 it has drifted."),
    table(features, { Feature: (each) => each.meaning, Drift: (each) => [meter(each.value, each.value >= 0.5 ? "high" : ""), each.value.toFixed(2)] }),
  );
}

function siteTiles(posture, status) {
  const open = SEVERITIES.filter((severity) => posture.open_incidents[severity]);
  const running = status.sensors.filter((sensor) => sensor.state !== "stopped");
  return h(
    "div",
    { class: "tiles" },
    tile("Posture", badge(posture.level), `${posture.value.toFixed(2)} on a scale of 0 to 1`),
    tile(
      "Open incidents",
      number(open.reduce((sum, severity) => sum + posture.open_incidents[severity], 0)),
      open.map((severity) => `${number(posture.open_incidents[severity])} ${severity}`).join(", ") || "None now",
    ),
    tile("Not yet looked at", h("a", { href: "#/incidents?view=new" }, number(status.untriaged)), "Open or ended"),
    tile("Healthy sensors", running.length ? `${running.filter((sensor) => sensor.state === "up").length} of ${running.length}` : "None", running.length ? `Model ${status.model}` : "No traffic is being watched"),
  );
}

function postureCard(posture, hours) {
  const now = { time: posture.updated, value: posture.value };
  const periods = Object.entries(PERIODS).map(([value, text]) => h("a", { href: `#/?hours=${value}`, "aria-current": value === hours && "true" }, text));
  return card(["Posture", h("span", { class: "choices" }, periods)], stepChart("Posture over time", [...posture.history, now], { bands: LEVELS }));
}

function trafficCard(traffic) {
  const points = traffic.map((sample) => ({ time: sample.time, value: sample.flows_per_second }));
  const top = roundUp(Math.max(...points.map((point) => point.value), 1));
  return card("Traffic, flows a second", points.length > 0 && stepChart("Flows a second over time", points, { top }));
}

const queueCard = ({ incidents, total }) =>
  card(
    ["Waiting for a decision", total > 0 && h("span", { class: "choices" }, h("a", { href: "#/incidents" }, `All ${number(total)}`))],
    total ? incidentTable(server, incidents) : empty("Nothing is waiting", "New incidents appear here as they are found."),
  );

function overviewPage(source, { hours = "24" }) {
  const load = async () => {
    const waiting = source.incidents({ ...VIEWS.waiting, sort: "severity", limit: 6 });
    const [posture, status, queue] = await Promise.all([ask(`posture?${queryOf({ hours })}`), ask("status"), waiting]);
    return { posture, status, queue };
  };
  const draw = ({ posture, status, queue }) => [
    status.troubles.map((trouble) => h("p", { class: "banner bad text" }, trouble)),
    siteTiles(posture, status),
    columns(postureCard(posture, hours), trafficCard(status.traffic)),
    queueCard(queue),
    columns(card("Sensors", sensorTable(status.sensors)), driftCard(status.drift)),
    status.learning && hint("Still learning this site: kinds that resemble daily work are listed, but do not notify yet."),
  ];
  return [heading("Overview"), region(load, draw)];
}
