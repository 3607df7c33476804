// The audit trail.

function auditPage(source, { before }) {
  const cells = {
    "Time (UTC)": (each) => when(each.time),
    By: (each) => h("span", { class: "text" }, each.by),
    Action: (each) => ACTIONS[each.action],
    Incident: (each) => each.incident && h("a", { class: "address", href: incidentHref(source, each.incident), "data-row": true }, each.incident),
    Note: (each) => h("span", { class: "text" }, each.note),
  };
  const draw = ({ actions }) =>
    h(
      "section",
      { class: "card" },
      actions.length ? table(actions, cells) : empty("Nothing here", "Verdicts, notes and changes to the allow-list are recorded on this page."),
      h(
        "div",
        { class: "pager" },
        before && h("a", { class: "button", href: "#/audit", "data-key": "[" }, "Newest"),
        actions.length === PAGE && h("a", { class: "button", href: `#/audit?before=${actions.at(-1).number}`, "data-key": "]" }, "Older"),
      ),
    );
  return [heading("Audit trail", exportButtons("audit")), region(() => ask(`audit?${queryOf({ before, limit: PAGE })}`), draw)];
}
