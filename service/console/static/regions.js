// Parts of a page that keep themselves up to date, without taking the focus or a selection from the reader.

const POLL_MS = 2000;
let regions = [];

class Region {
  constructor(load, draw) {
    Object.assign(this, { load, draw, turn: 0, node: h("div", { class: "region" }, hint("Loading…")) });
  }

  async update() {
    const turn = ++this.turn;
    try {
      const data = await this.load();
      if (turn === this.turn && regions.includes(this)) this.show(data);
    } catch (error) {
      if (turn !== this.turn || !regions.includes(this)) return;
      if (error.status === 401) return showSignIn();
      if (this.shown && error.status !== 404) return error;
      this.shown = null;
      fill(this.node, empty(error.status === 404 ? "Not found" : "This cannot be shown", error.message));
    }
  }

  show(data) {
    const text = JSON.stringify(data);
    const isBeingRead = !getSelection().isCollapsed && this.node.contains(getSelection().anchorNode);
    if (text === this.shown || (isBeingRead && !this.isUrgent)) return;
    const identity = (element) => element.getAttribute("href") ?? element.dataset.key ?? element.textContent;
    const focused = this.node.contains(document.activeElement) && identity(document.activeElement);
    Object.assign(this, { shown: text, isUrgent: false });
    fill(this.node, this.draw(data));
    [...this.node.querySelectorAll("a, button")].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
  }
}

function region(load, draw) {
  const made = new Region(load, draw);
  regions.push(made);
  made.update();
  return made.node;
}

let freshAt = Date.now();
async function refresh({ isUrgent = false } = {}) {
  for (const each of regions) each.isUrgent ||= isUrgent;
  const failure = (await Promise.all(regions.map((each) => each.update()))).find(Boolean);
  const offline = document.getElementById("offline");
  offline.hidden = !failure;
  if (failure) offline.textContent = `${failure.message}. This is how things stood at ${stamp(freshAt)} UTC.`;
  else freshAt = Date.now();
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, POLL_MS);
}

const PAGE = 50;

/** `filters` are those in the page's address, so that a link to any page can be shared. */
function pager(path, filters, total) {
  const offset = +(filters.offset ?? 0);
  const to = (text, key, start) => h("a", { class: "button", "data-key": key, href: `${path}?${queryOf({ ...filters, offset: start })}` }, text);
  return h(
    "div",
    { class: "pager" },
    muted(offset < total ? `${number(offset + 1)}–${number(Math.min(offset + PAGE, total))} of ${number(total)}` : `${number(total)} in all`),
    offset > 0 && to("Previous", "[", Math.max(Math.min(offset, total) - PAGE, 0)),
    offset + PAGE < total && to("Next", "]", offset + PAGE),
  );
}

/** Keeps `filters` and the page's address in step with its controls. */
function filterBar(path, filters, ...controls) {
  let pending;
  const apply = () => {
    if (!form.isConnected) return;
    Object.assign(filters, Object.fromEntries(new FormData(form)), { offset: 0 });
    history.replaceState(null, "", `${path}?${queryOf(filters)}`);
    refresh({ isUrgent: true });
  };
  const oninput = () => {
    clearTimeout(pending);
    pending = setTimeout(apply, 150);
  };
  const form = h("form", { class: "filters", role: "search", oninput, onsubmit: (event) => event.preventDefault() }, controls);
  return form;
}
