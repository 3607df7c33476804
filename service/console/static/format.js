// Values in words. Times are UTC, as everywhere in Flowsight.

const words = (name) => name.replaceAll("_", " ");
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 1 });
const brief = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const stamp = (time) => new Date(time).toISOString().slice(0, 19).replace("T", " ");
const when = (time) => h("time", { datetime: time }, stamp(time));
const titleOf = (kind) => given.titles[kind] ?? kind;
const endpoint = (address, port) => (port == null ? address : address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`);
const party = (address, count) => (count === 1 ? address : `${address} +${number(count - 1)}`);

const SEVERITIES = ["critical", "high", "medium", "low"];
const TRIAGE = {
  new: "New",
  acknowledged: "Acknowledged",
  closed: "Closed",
  false: "False alarm",
  authorised: "Authorised",
  allowed: "Allow-listed",
};
const ACTIONS = {
  ...TRIAGE,
  new: "Marked new",
  note: "Note",
  entry_added: "Allow-list entry added",
  entry_removed: "Allow-list entry removed",
};

function scopeInWords(rule) {
  const other = rule.peer ?? "any host";
  const hosts = {
    source: `from ${rule.address} to ${other}`,
    destination: `from ${other} to ${rule.address}`,
    either: `between ${rule.address} and ${other}`,
  }[rule.direction];
  const service = [rule.protocol && words(rule.protocol).toUpperCase(), rule.port != null && `port ${rule.port}`].filter(Boolean);
  return `${rule.kind ? titleOf(rule.kind) : "Anything"} ${hosts}${service.length ? ` on ${service.join(" ")}` : ""}`;
}
