// Where the views get their data: the server, or one file's dossier. Both answer the same questions.

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Storage belongs to this host and port alone, and unlike a cookie it is never sent unasked.
const CREDENTIAL = "flowsight.credential";

const causeOf = (detail) =>
  Array.isArray(detail)
    ? detail.map(({ loc, msg }) => [...loc.slice(1, 2), msg.replace("Value error, ", "")].join(": ")).join("; ")
    : detail;

async function request(path, { method = "GET", json, body, token = localStorage.getItem(CREDENTIAL) } = {}) {
  const headers = { Authorization: `Bearer ${token ?? "none"}`, ...(json && { "Content-Type": "application/json" }) };
  const signal = method === "GET" && !/\.(csv|json)\b/.test(path) ? AbortSignal.timeout(15000) : null;
  const response = await fetch(`v1/${path}`, { method, headers, signal, body: body ?? JSON.stringify(json) }).catch(() => {
    throw new Refusal(0, "The server does not answer");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({ detail: `the server answered ${response.status}` }));
  throw new Refusal(response.status, capital(causeOf(detail)));
}

const ask = async (path, options) => (await request(path, options)).json();

function queryOf(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return new URLSearchParams(pairs.filter(([, value]) => value)).toString();
}

async function download(name, filters = {}) {
  const href = URL.createObjectURL(await (await request(`${name}?${queryOf(filters)}`)).blob());
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

const server = {
  isLive: true,
  base: "#",
  incidents: (filters) => ask(`incidents?${queryOf(filters)}`),
  async incident(id) {
    const path = `incidents/${encodeURIComponent(id)}`;
    const [incident, details] = await Promise.all([ask(path), ask(`${path}/details`)]);
    return { incident, details };
  },
  hosts: (filters) => ask(`hosts?${queryOf(filters)}`),
  host: (address) => ask(`hosts/${encodeURIComponent(address)}`),
};

function fileSource(dossier, names, base) {
  const page = (all, { offset = 0, limit }) => all.slice(+offset, +offset + limit);
  const involves = (incident, host) => [incident.attacker, incident.victim].includes(host);
  const isAddress = (term) => /^(\d+\.){3}\d+$/.test(term);
  const holds = (incident, term) =>
    isAddress(term)
      ? involves(incident, term)
      : ["id", "attacker", "victim", "kind", "technique", "reasons"].some((name) => `${incident[name]}`.toLowerCase().includes(term));
  return {
    isLive: false,
    base,
    dossier,
    names,
    async incidents({ q = "", kind, severity, host, ...paging }) {
      const terms = q.toLowerCase().split(/\s+/).filter(Boolean);
      const all = dossier.incidents.filter(
        (each) =>
          (!kind || each.kind === kind) &&
          (!severity || each.severity === severity) &&
          (!host || involves(each, host)) &&
          terms.every((term) => holds(each, term)),
      );
      return { incidents: page(all, paging), total: all.length };
    },
    async incident(id) {
      const incident = dossier.incidents.find((each) => each.id === id);
      if (!incident) throw new Refusal(404, "There is no such incident in this file");
      return { incident, details: dossier.details[id] };
    },
    async hosts({ home, ...paging }) {
      const all = dossier.hosts.filter((each) => !home || `${each.home}` === home);
      return { hosts: page(all, paging), total: all.length };
    },
    async host(address) {
      const ranked = dossier.hosts.find((each) => each.address === address);
      if (ranked) return ranked;
      if (dossier.incidents.some((each) => involves(each, address))) return { address, risk: 0, kinds: [], peers: [], stages: [] };
      throw new Refusal(404, "Nothing in this file counts against this host, and no incident names it");
    },
  };
}

const unlessMissing = (error) => (error.status === 404 ? null : Promise.reject(error));
const incidentHref = (source, id) => `${source.base}/incidents/${encodeURIComponent(id)}`;
const hostHref = (source, address) => `${source.base}/hosts/${encodeURIComponent(address)}`;
const hostLink = (source, address, text = address) => h("a", { class: "address", href: hostHref(source, address) }, text);
