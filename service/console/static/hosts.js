// Hosts by risk, and one host over time.

const riskOf = (host) => [meter(host.risk, host.risk >= 0.5 ? "high" : ""), host.risk.toFixed(2)];
const placeOf = (host) => (host.home ? "home" : "outside");

const hostTable = (source, hosts) =>
  table(hosts, {
    Host: (host) => [build(hostLink(source, host.address), { "data-row": true }, []), " ", muted(placeOf(host))],
    Risk: riskOf,
    Resembles: (host) => host.kinds.map(titleOf).join(", "),
    "APT stages": (host) => host.stages.map((step) => words(step.stage)).join(" → "),
    "Incidents#": (host) => host.incidents.length,
  });

function hostsPage(source, filters) {
  const path = `${source.base}/hosts`;
  const place = build(select("home", { "": "Everywhere", true: "Home networks", false: "Outside" }, filters.home), { "aria-label": "Place" }, []);
  const draw = ({ hosts, total }) =>
    h(
      "section",
      { class: "card" },
      hosts.length ? hostTable(source, hosts) : empty("No hosts", source.isLive ? "A host is listed once it has started a few flows." : "Nothing counts against any."),
      total > 0 && pager(path, filters, total),
    );
  return [heading("Hosts"), filterBar(path, filters, place), region(() => source.hosts({ ...filters, limit: PAGE }), draw)];
}

function riskCard(host) {
  const judge = host.judge === "network" ? "By the host network" : "The highest score of its frames";
  const now = { time: new Date(), value: host.risk };
  return card(
    "Risk",
    h("p", { class: "risk" }, riskOf(host)),
    hint(`${judge}. ${host.kinds.length ? `Its traffic resembled: ${host.kinds.map(titleOf).join(", ")}.` : "Nothing counts against it."}`),
    host.history?.length > 0 && stepChart("Risk over time", [...host.history, now]),
  );
}

function hostPage(source, _, address) {
  const load = async () => {
    const host = await source.host(address);
    return { host, ...(await source.incidents({ host: host.address, limit: PAGE })) };
  };
  const draw = ({ host, incidents, total }) => {
    const standing = incidents.filter((each) => !["false", "authorised"].includes(each.triage));
    const attackers = standing
      .filter((each) => each.victim === host.address)
      .map((each) => ({ address: each.attacker, note: titleOf(each.kind), isSuspect: true }));
    const contacts = [
      ...standing.slice(0, 12).map((each) => ({ ...each, label: each.victim === host.address ? each.attacker : each.victim })),
      ...host.peers.map((peer) => ({ label: peer.address, first_seen: peer.last_seen, last_seen: peer.last_seen, severity: peer.kind && "high" })),
    ];
    const stages = host.stages.map((step) => ({ ...step, label: words(step.stage) }));
    const more = total > PAGE && h("a", { href: `${source.base}/incidents?${queryOf({ q: host.address, view: "all" })}` }, `All ${number(total)}`);
    return [
      heading(host.address, "home" in host && badge(placeOf(host))),
      columns(riskCard(host), card("APT stages", stages.length ? laneChart("Stages over time", stages) : empty("None", "It is the attacker in no incident."))),
      columns(card("Graph", hostGraph(source, host.address, attackers, peerEnds(host))), contacts.length > 0 && card("Peers over time", laneChart("Peers over time", contacts), hint("Incidents, and the latest flow to each recent peer."))),
      card(["Incidents", h("span", { class: "choices" }, more)], total ? incidentTable(source, incidents) : empty("None", "No incident names this host.")),
    ];
  };
  return region(load, draw);
}
