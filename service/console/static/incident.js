// One incident: what happened, why Flowsight thinks so, and what was decided.

function historyList({ events = [], actions = [] }) {
  const found = events.map(({ time, severity, notified }) => ({ time, what: `Raised as ${severity}${notified ? "" : ", without a notification"}` }));
  const done = actions.map(({ time, action, by, note }) => ({ time, what: ACTIONS[action], by, note }));
  const item = ({ time, what, by, note }) =>
    h("li", {}, muted(when(time)), h("div", {}, what, by && muted(` by ${by}`), note && h("p", { class: "text" }, note)));
  return h("ol", { class: "history" }, [...done, ...found].sort((a, b) => millis(b.time) - millis(a.time)).map(item));
}

const evidenceTable = (evidence) =>
  table(evidence, {
    "Start (UTC)": (flow) => when(flow.start),
    From: (flow) => h("span", { class: "address" }, endpoint(flow.src_ip, flow.src_port)),
    To: (flow) => h("span", { class: "address" }, endpoint(flow.dest_ip, flow.dest_port)),
    Protocol: (flow) => flow.protocol,
    "Packets out / back#": (flow) => `${number(flow.packets_sent)} / ${number(flow.packets_received)}`,
    "Bytes out / back#": (flow) => `${number(flow.bytes_sent)} / ${number(flow.bytes_received)}`,
    "Community ID": (flow) => h("code", {}, flow.community_id),
  });

const hostOf = (incident) => (incident.attackers > 1 ? incident.victim : incident.attacker);

function incidentGraph(source, incident, details, host) {
  const ends = (partners) => partners.map(({ address, flows }) => ({ address, note: counted(flows, "flow"), isSuspect: true }));
  const isCrowd = incident.attackers > 1;
  return hostGraph(source, hostOf(incident), isCrowd ? ends(details.sources) : [], [...ends(isCrowd ? [] : details.targets), ...peerEnds(host)]);
}

function whatHappened(source, incident) {
  const technique = `https://attack.mitre.org/techniques/${incident.technique.replace(".", "/")}/`;
  return card(
    "What happened",
    h("ul", { class: "reasons" }, incident.reasons.map((reason) => h("li", {}, capital(reason)))),
    facts({
      Attacker: hostLink(source, incident.attacker, party(incident.attacker, incident.attackers)),
      Victim: hostLink(source, incident.victim, party(incident.victim, incident.victims)),
      Direction: incident.direction,
      "First seen (UTC)": when(incident.first_seen),
      "Last seen (UTC)": when(incident.last_seen),
      Flows: number(incident.flows),
      "APT stage": words(incident.stage),
      "ATT&CK": incident.technique && h("a", { href: technique, rel: "noreferrer" }, incident.technique),
      Confidence: incident.confidence.toFixed(3),
      "Found by": incident.detectors.map(words).join(", "),
      Model: h("code", {}, incident.model),
      Id: h("code", {}, incident.id),
    }),
  );
}

function incidentPage(source, _, id) {
  const load = async () => {
    const found = await source.incident(id);
    return { ...found, host: await source.host(hostOf(found.incident)).catch(unlessMissing) };
  };
  const draw = ({ incident, details, host }) => {
    const title = `${titleOf(incident.kind)}: ${party(incident.attacker, incident.attackers)} → ${party(incident.victim, incident.victims)}`;
    const evidence = card("Evidence: its first and latest flows", evidenceTable(incident.evidence));
    const top = [heading(title, badge(incident.severity), source.isLive && triageBadge(incident)), source.isLive && triageBar(incident, details)];
    if (!details) return [top, whatHappened(source, incident), evidence, hint("Only a file's most urgent incidents keep their frame and timeline.")];
    return [
      top,
      columns(whatHappened(source, incident), card("Timeline", activityChart(details.activity), historyList(details))),
      frameCard(incident, details.frame),
      columns(
        card("The host and its peers", incidentGraph(source, incident, details, host)),
        card("Wireshark filter", copyable(details.wireshark), hint("Flowsight keeps no packets. Use this on your own capture of that time.")),
      ),
      evidence,
    ];
  };
  return region(load, draw);
}
