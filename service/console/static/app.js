// Chooses the page from the address. All that a page shows is in its address, so any link can be shared.

const report = given.dossier && fileSource(given.dossier, given.inputs, "#");
const FILE_TABS = { "": "Overview", incidents: "Incidents", hosts: "Hosts" };
const TABS = report ? FILE_TABS : { ...FILE_TABS, allowlist: "Allow-list", audit: "Audit trail", file: "Analyse a file" };
const THEME = "flowsight.theme";

function switchTheme() {
  const root = document.documentElement;
  const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  root.dataset.theme = isDark ? "light" : "dark";
  if (!report) localStorage.setItem(THEME, root.dataset.theme);
}

function address() {
  const [path, query] = location.hash.slice(2).split(/\?(.*)/);
  return { parts: path.split("/"), filters: Object.fromEntries(new URLSearchParams(query)) };
}

const tabs = (names, base, current, hasKeys) =>
  Object.entries(names).map(([path, text], at) =>
    h("a", { href: `${base}/${path}`, "data-key": hasKeys && at + 1, "aria-current": path === current && "page" }, text),
  );

function drawHeader() {
  const signInHere = async () => (await askToSignIn()) && route();
  const account = session.signed_in
    ? [muted(session.name, isViewer() && " (read-only)"), button("Sign out", signOut)]
    : !session.isLocked && button("Sign in", signInHere);
  fill(
    document.getElementById("top"),
    h("strong", { class: "brand" }, report ? "Flowsight report" : "Flowsight"),
    h("nav", {}, !session.isLocked && tabs(TABS, "#", address().parts[0], true)),
    button("Keys", showKeys, { "data-key": "?" }),
    button("Theme", switchTheme, { "data-key": "t" }),
    !report && account,
  );
}

function pageOf(source, [name = "", id], filters) {
  const pages = {
    "": source.isLive ? overviewPage : filePage,
    incidents: id ? incidentPage : incidentsPage,
    hosts: id ? hostPage : hostsPage,
    ...(source.isLive && { allowlist: allowlistPage, audit: auditPage }),
  };
  if (!Object.hasOwn(pages, name)) return [heading("Not found"), empty("There is no such page", h("a", { href: "#/" }, "Go to the overview"))];
  return pages[name](source, filters, new URLSearchParams(`id=${id}`).get("id"));
}

function uploadedPage(parts, filters) {
  if (!upload.source) return uploadPage();
  const bar = h(
    "nav",
    { class: "banner file" },
    h("span", { class: "text" }, `${upload.source.names[0]}, apart from the live data`),
    tabs(FILE_TABS, "#/file", parts[0] ?? ""),
    button("Close the file", () => showUpload({ source: null })),
  );
  return [bar, pageOf(upload.source, parts, filters)];
}

function route() {
  if (session.isLocked) return showSignIn();
  const { parts, filters } = address();
  const page = document.getElementById("page");
  regions = [];
  document.querySelector("dialog")?.close();
  drawHeader();
  fill(page, !report && parts[0] === "file" ? uploadedPage(parts.slice(1), filters) : pageOf(report ?? server, parts, filters));
  page.focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function connect() {
  const { token } = address().filters;
  if (token) {
    history.replaceState(null, "", location.hash.split("?")[0]);
    await signIn({ token }).catch((error) => say(error.message, "bad"));
  }
  session = await ask("session").catch((error) => ({ ...session, isLocked: error.status === 401 }));
  if (localStorage.getItem(THEME)) document.documentElement.dataset.theme = localStorage.getItem(THEME);
  acceptDrops();
  setTimeout(keepFresh, POLL_MS);
}

if (!report) await connect();
addEventListener("hashchange", route);
addEventListener("keydown", onKey);
route();
