// Deciding about an incident, and making entries of the allow-list.

const DAY_MS = 864e5;
const LIFETIMES = { 1: "1 day", 7: "7 days", 30: "30 days", 365: "1 year" };

const decide = (id, json) => ask(`incidents/${encodeURIComponent(id)}/triage`, { method: "POST", json });

function verdictDialog(incident, proposal, triage) {
  const meaning = {
    false: "It was no attack. Its frames are kept, so that fine-tuning can learn from them.",
    authorised: "It was an attack of your own, such as a scan or a test. The model learns nothing from it.",
  };
  const submit = ({ note, days }) => decide(incident.id, { triage, note, allow_days: +days || 0 });
  return dialog(
    TRIAGE[triage],
    triage === "false" ? "Mark as false" : "Mark as authorised",
    submit,
    hint(meaning[triage]),
    field("Note", h("input", { name: "note", maxlength: 4000, autofocus: true })),
    field(`Stay quiet about: ${scopeInWords(proposal)}`, select("days", { ...LIFETIMES, none: "No, alert if it goes on" }, "30")),
  );
}

async function entryDialog(proposal = {}, incident = null) {
  const text = (name, attributes) => h("input", { name, value: proposal[name], spellcheck: "false", ...attributes });
  const protocols = { "": "Any", tcp: "TCP", udp: "UDP", sctp: "SCTP", icmp: "ICMP", ipv6_icmp: "ICMPv6", igmp: "IGMP" };
  const submit = ({ days, ...values }) => {
    const fields = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim() || null]));
    return ask("allowlist", { method: "POST", json: { ...fields, incident, expires: +days ? new Date(Date.now() + days * DAY_MS) : null } });
  };
  const isDone = await dialog(
    "Add to the allow-list",
    "Allow",
    submit,
    hint("Flows that match count towards no incident, and open incidents made of them end at once."),
    h(
      "div",
      { class: "pairs" },
      field("Address or CIDR block", text("address", { required: true, autofocus: !incident })),
      field("As", select("direction", { source: "Source", destination: "Destination", either: "Either end" }, proposal.direction)),
      field("Other end", text("peer", { placeholder: "Any" })),
      field("Kind", select("kind", { "": "Any", ...given.titles }, proposal.kind)),
      field("Protocol", select("protocol", protocols, proposal.protocol)),
      field("Destination port", text("port", { type: "number", min: 0, max: 65535, placeholder: "Any" })),
      field("Reason", text("reason", { required: true, maxlength: 500, autofocus: Boolean(incident) })),
      field("Expires in", select("days", { ...LIFETIMES, never: "Never" }, "30")),
    ),
  );
  if (isDone) say("Added to the allow-list");
}

function triageBar(incident, { proposal }) {
  const set = (triage) => () => decide(incident.id, { triage });
  const note = () =>
    dialog("Add a note", "Add", (values) => decide(incident.id, values), field("Note", h("textarea", { name: "note", required: true, maxlength: 4000, rows: 4 })));
  const isWaiting = ["new", "acknowledged"].includes(incident.triage);
  const choices = [
    incident.triage === "new" && ["Acknowledge", "a", set("acknowledged")],
    isWaiting && ["Close", "c", set("closed")],
    incident.triage !== "false" && ["False alarm", "f", () => verdictDialog(incident, proposal, "false")],
    incident.triage !== "authorised" && ["Authorised", "u", () => verdictDialog(incident, proposal, "authorised")],
    incident.triage !== "allowed" && ["Allow-list", "l", () => entryDialog(proposal, incident.id)],
    ["Add note", "n", note],
    incident.triage !== "new" && ["Mark new", "r", set("new")],
  ];
  return h(
    "div",
    { class: "actions" },
    choices.filter(Boolean).map(([text, key, change]) => changeButton([text, h("kbd", { "aria-hidden": "true" }, key)], change, { "data-key": key })),
  );
}
