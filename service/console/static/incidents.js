// The list of incidents.

const VIEWS = {
  waiting: { triage: ["new", "acknowledged"] },
  open: { status: "open" },
  all: { triage: Object.keys(TRIAGE) },
  ...Object.fromEntries(Object.keys(TRIAGE).map((triage) => [triage, { triage }])),
};
const SINCE = { "": "Any time", 1: "Last hour", 24: "Last 24 hours", 168: "Last 7 days", 720: "Last 30 days" };

const triageBadge = (incident) =>
  h("span", { class: "states" }, badge(incident.triage, TRIAGE[incident.triage]), incident.status === "open" && badge("open", "ongoing"));

const incidentTable = (source, incidents) =>
  table(incidents, {
    Severity: (each) => badge(each.severity),
    Incident: (each) => [h("a", { href: incidentHref(source, each.id), "data-row": true }, titleOf(each.kind)), h("br"), muted(each.reasons[0])],
    Attacker: (each) => hostLink(source, each.attacker, party(each.attacker, each.attackers)),
    Victim: (each) => hostLink(source, each.victim, party(each.victim, each.victims)),
    "Last seen (UTC)": (each) => when(each.last_seen),
    State: source.isLive && triageBadge,
  });

function incidentsPage(source, filters) {
  const path = `${source.base}/incidents`;
  const asked = () => {
    const { view, hours, offset, ...others } = filters;
    const since = hours > 0 && new Date(Date.now() - hours * 36e5).toISOString();
    return { ...others, ...VIEWS[view || "waiting"], since };
  };
  const named = (label, control) => build(control, { "aria-label": label }, []);
  const bar = filterBar(
    path,
    filters,
    named("Search", h("input", { name: "q", type: "search", maxlength: 200, value: filters.q, placeholder: "Search hosts, reasons and notes", "data-key": "/" })),
    source.isLive && named("State", select("view", { "": "Waiting", open: "Ongoing", ...TRIAGE, all: "All" }, filters.view)),
    named("Kind", select("kind", { "": "Any kind", ...given.titles }, filters.kind)),
    named("Severity", select("severity", { "": "Any severity", ...Object.fromEntries(SEVERITIES.map((each) => [each, capital(each)])) }, filters.severity)),
    source.isLive && named("Last seen", select("hours", SINCE, filters.hours)),
    source.isLive && named("Order", select("sort", { "": "Latest first", severity: "Most severe first" }, filters.sort)),
  );
  const nothing = () =>
    ["q", "view", "kind", "severity", "hours", "offset"].some((name) => filters[name])
      ? empty("No incident matches", h("a", { href: path }, "Clear the filters"))
      : source.isLive
        ? empty("Nothing is waiting", h("a", { href: `${path}?view=all` }, "See those that were decided"))
        : empty("No incidents", "That does not prove the traffic clean: the overview says what was covered.");
  const draw = ({ incidents, total }) =>
    h("section", { class: "card" }, incidents.length ? incidentTable(source, incidents) : nothing(), total > 0 && pager(path, filters, total));
  const list = region(async () => ({ ...(await source.incidents({ ...asked(), offset: filters.offset, limit: PAGE })), filters: { ...filters } }), draw);
  return [heading("Incidents", source.isLive && exportButtons("incidents", asked)), bar, list];
}
