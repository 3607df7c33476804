// Builds elements. Strings only ever become text nodes, and the page's policy forbids every other way.

const given = JSON.parse(document.getElementById("given").textContent);

const nodesOf = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodesOf(children));
  return element;
}

const h = (tag, attributes, ...children) => build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const fill = (element, ...children) => element.replaceChildren(...nodesOf(children));
const muted = (...children) => h("span", { class: "muted" }, children);
const hint = (...children) => h("p", { class: "muted" }, children);
const badge = (tone, text = words(tone)) => h("span", { class: `badge ${tone}` }, text);
const card = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), children);
const columns = (...children) => h("div", { class: "columns" }, children);
const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), hint(advice));
const field = (label, control) => h("label", {}, h("span", {}, label), control);
const button = (text, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, text);

function heading(title, ...beside) {
  document.title = `${title} · Flowsight`;
  return h("div", { class: "heading" }, h("h1", {}, title), beside);
}

function select(name, choices, chosen) {
  const inOrder = Object.entries(choices).sort(([a], [b]) => (b === "") - (a === "")); // an object lists numbers first
  return h("select", { name }, inOrder.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));
}

const facts = (pairs) =>
  h("dl", {}, Object.entries(pairs).map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** `cells` maps each heading to what gives a record's cell. A heading that ends in # is a number's. */
function table(records, cells) {
  const named = Object.entries(cells).filter(([, cell]) => cell);
  const kind = (name) => ({ class: name.endsWith("#") && "number" });
  const head = h("tr", {}, named.map(([name]) => h("th", { scope: "col", ...kind(name) }, name.replace("#", ""))));
  const rows = records.map((record) => h("tr", {}, named.map(([name, cell]) => h("td", kind(name), cell(record)))));
  return h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, head), h("tbody", {}, rows)));
}

const meter = (share, tone = "") =>
  h("span", { class: `meter ${tone}` }, h("span", { style: { width: `${100 * Math.min(share, 1)}%` } }));

const tile = (label, value, note) =>
  h("div", { class: "card tile" }, muted(label), h("strong", {}, value), muted(note));

let saidUntil;
function say(text, tone = "") {
  const said = document.getElementById("said");
  said.textContent = text;
  said.className = tone;
  clearTimeout(saidUntil);
  saidUntil = setTimeout(() => said.replaceChildren(), tone ? 10000 : 5000);
}

/** Over plain HTTP there is no clipboard, so the text is selected instead. */
function copyable(text) {
  const code = h("code", {}, text);
  const copy = async () => {
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(text);
    say(navigator.clipboard ? "Copied" : "Selected; press Ctrl+C");
  };
  return h("div", { class: "copyable" }, code, button("Copy", copy, { "data-key": "w" }));
}
