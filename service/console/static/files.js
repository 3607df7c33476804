// A file analysed apart from the live data: choosing or dropping one, and its overview. A report opens on the same.

const upload = { source: null, name: null, problem: null, turn: 0 };

function showUpload(state) {
  Object.assign(upload, state);
  if (location.hash === "#/file") route();
  else location.hash = "#/file";
}

async function analyse(file) {
  const turn = ++upload.turn;
  showUpload({ source: null, name: file.name, problem: null });
  const outcome = await ask("report", { method: "POST", body: file.slice() }).then(
    (dossier) => ({ source: fileSource(dossier, [file.name], "#/file") }),
    (error) => ({ problem: `${file.name}: ${error.message}${error.status ? "" : ", or it refused a file of this size"}` }),
  );
  if (turn !== upload.turn) return;
  Object.assign(upload, outcome, { name: null });
  if (location.hash === "#/file") route();
  else say(upload.problem ?? `${file.name} has been analysed`, upload.problem ? "bad" : "");
}

function acceptDrops() {
  const holdsFiles = (event) => event.dataTransfer.types.includes("Files");
  addEventListener("dragover", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    document.body.classList.add("dropping");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dropping"));
  addEventListener("drop", (event) => {
    if (!holdsFiles(event)) return;
    event.preventDefault();
    document.body.classList.remove("dropping");
    const { files } = event.dataTransfer;
    if (files.length === 1) analyse(files[0]);
    else say("Drop one file at a time; flowsight scan --report reads many as one", "bad");
  });
}

function uploadPage() {
  const input = h("input", { type: "file", "aria-label": "File", disabled: isViewer(), onchange: () => input.files[0] && analyse(input.files[0]) });
  return [
    heading("Analyse a file"),
    upload.problem && h("p", { class: "banner bad text", role: "alert" }, upload.problem),
    h(
      "section",
      { class: "card drop" },
      upload.name
        ? empty(`Analysing ${upload.name}…`, "You can go on working meanwhile.")
        : empty(
            isViewer() ? "Your token is read-only" : "Drop a capture or a flow file anywhere on the page",
            "pcap, pcapng, CSV or Parquet, plain or compressed. The server keeps nothing, and the result stays in this tab.",
          ),
      input,
    ),
  ];
}

function coverageCard({ coverage, model, threshold, allowed, notes }) {
  const listed = (counts) => Object.entries(counts).map(([name, count]) => `${words(name)}: ${number(count)}`).join("; ");
  const alike = Object.entries(given.titles).map(([kind, title]) => [title, coverage.counters[`attack_flows_${kind}`]]);
  return card(
    "What was covered",
    facts({
      "From (UTC)": coverage.first_seen && when(coverage.first_seen),
      "To (UTC)": coverage.last_seen && when(coverage.last_seen),
      Model: [h("code", {}, model), ` at ${threshold}`],
      "Skipped packets": listed(coverage.skipped_packets) || "None",
      "Flows like an attack": listed(Object.fromEntries(alike.filter(([, count]) => count))),
      "Findings allowed": listed(allowed),
    }),
    notes.map((note) => h("p", { class: "banner warn" }, capital(note))),
    hint("Flowsight reads no packet contents, so no incidents does not mean clean."),
  );
}

function filePage(source) {
  const { incidents, leads, hosts, coverage, threshold } = source.dossier;
  const severities = SEVERITIES.map((severity) => [incidents.filter((each) => each.severity === severity).length, severity]);
  const spans = incidents.slice(0, 500).map((each) => ({ ...each, label: titleOf(each.kind) }));
  const alone = coverage.counters.flows_scored_alone;
  const all = (path, count) => count > 10 && h("span", { class: "choices" }, h("a", { href: `${source.base}/${path}` }, `All ${number(count)}`));
  return [
    heading(source.names.length === 1 ? source.names[0] : counted(source.names.length, "file")),
    coverage.errors.map((error) => h("p", { class: "banner bad text" }, error)),
    coverage.warnings.map((warning) => h("p", { class: "banner warn text" }, capital(warning))),
    h(
      "div",
      { class: "tiles" },
      tile("Incidents", number(incidents.length), severities.filter(([count]) => count).map((pair) => pair.join(" ")).join(", ") || "None"),
      alone && tile("Flows like an attack", number(coverage.counters.attack_flows), `Of ${number(alone)} scored one by one`),
      tile("Suspect hosts", number(hosts.filter((host) => host.risk >= 0.5).length), "At a risk of 0.5 or more"),
      tile("Flows", number(coverage.flows), `${number(coverage.scored_flows)} scored`),
      coverage.packets > 0 && tile("Packets", number(coverage.packets), `From ${counted(source.names.length, "file")}`),
    ),
    incidents.length > 0 && card(["Incidents", all("incidents", incidents.length)], incidentTable(source, incidents.slice(0, 10))),
    columns(incidents.length > 0 && card("When", laneChart("Incidents over time", spans)), coverageCard(source.dossier)),
    hosts.length > 0 && card(["Riskiest hosts", all("hosts", hosts.length)], hostTable(source, hosts.slice(0, 10))),
    leads.length > 0 &&
      card(
        `Strongest leads that made no incident (the threshold is ${threshold})`,
        table(leads, { Score: (lead) => lead.confidence.toFixed(3), Kind: (lead) => titleOf(lead.kind), Host: (lead) => lead.attacker, Reason: (lead) => lead.reasons[0] }),
      ),
  ];
}
