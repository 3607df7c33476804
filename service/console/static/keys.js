// The keyboard. A key presses, or moves to, whatever on the page names it in data-key.

const KEYS = {
  "1 to 6": "Go to a page",
  "j, k": "Next or previous row; Enter opens it",
  "[, ]": "Previous or next page of a list",
  "/": "Search",
  "a, c": "Acknowledge or close the incident",
  "f, u": "Mark it false or authorised",
  "l, n, r": "Allow-list it, add a note, or mark it new again",
  w: "Copy its Wireshark filter",
  t: "Light or dark",
  Esc: "Leave a field or a dialog",
};

const showKeys = () =>
  dialog("Keys", "Done", () => {}, table(Object.entries(KEYS), { Key: ([key]) => h("kbd", {}, key), Does: ([, meaning]) => meaning }));

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("input, select, textarea")) {
    if (event.key === "Escape") document.getElementById("page").focus({ preventScroll: true });
    return;
  }
  const step = { j: 1, k: -1 }[event.key];
  const rows = [...document.querySelectorAll("[data-row]")];
  const target = step
    ? rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]
    : [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === event.key);
  if (!target) return;
  event.preventDefault();
  if (step || target.matches("input")) target.focus();
  else if (!event.repeat) target.click();
}
