// The allow-list.

function removeButton(entry) {
  const remove = () => request(`allowlist/${entry.id}`, { method: "DELETE" });
  const confirm = () => dialog("Remove this entry?", "Remove", remove, h("p", {}, scopeInWords(entry)), hint("Incidents that it had covered will be new again."));
  return changeButton("Remove", confirm, { "aria-label": `Remove: ${scopeInWords(entry)}` });
}

function allowlistPage(source, filters) {
  const cells = {
    Allows: scopeInWords,
    Reason: (entry) => [
      h("span", { class: "text" }, entry.reason),
      h("br"),
      muted(entry.by, entry.incident && [", from ", h("a", { href: incidentHref(source, entry.incident) }, "an incident")]),
    ],
    "Expires (UTC)": (entry) => (entry.expires ? [when(entry.expires), " ", !entry.active && badge("expired")] : "Never"),
    "Hits#": (entry) => number(entry.hits),
    "Last hit (UTC)": (entry) => entry.last_hit && when(entry.last_hit),
    Change: (entry) => (entry.origin === "config" ? muted("In the file") : removeButton(entry)),
  };
  const draw = ({ entries, total }) =>
    h(
      "section",
      { class: "card" },
      total
        ? [table(entries, cells), pager("#/allowlist", filters, total)]
        : empty("Nothing is allowed", "Add an entry here or from an incident, or as an [[allow]] table in the config file."),
    );
  const add = changeButton("Add an entry", () => entryDialog(), { class: "primary", "data-key": "l" });
  return [heading("Allow-list", add), region(() => ask(`allowlist?${queryOf({ offset: filters.offset, limit: PAGE })}`), draw)];
}
