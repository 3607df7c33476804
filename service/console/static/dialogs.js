// Forms that ask before they act, and signing in.

let session = { signed_in: false, may_change: false };

/** `submit` gets the form's values. If it throws, the form stays and shows why. */
function form(action, submit, controls, cancel) {
  const problem = h("p", { class: "problem", role: "alert" });
  const send = h("button", { class: "primary" }, action);
  const onsubmit = async (event) => {
    event.preventDefault();
    send.disabled = true;
    problem.textContent = "";
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      problem.textContent = error.message;
    }
    send.disabled = false;
  };
  return h("form", { onsubmit }, controls, problem, h("div", { class: "actions" }, send, cancel && button("Cancel", cancel)));
}

/** Resolves to whether it was carried out. */
function dialog(title, action, submit, ...controls) {
  return new Promise((resolve) => {
    const onclose = () => {
      box.remove();
      resolve(box.returnValue === "done");
    };
    const done = async (values) => {
      await submit(values);
      box.close("done");
    };
    const box = h("dialog", { onclose, "aria-label": title }, h("h2", {}, title), form(action, done, controls, () => box.close()));
    document.body.append(box);
    box.showModal();
  });
}

async function signIn({ token, name = "" }) {
  const wrong = new Error("That is not this server's token");
  const sent = String.fromCharCode(...new TextEncoder().encode(token.trim()));
  session = await ask("session", { method: "POST", json: { name }, token: sent }).catch((error) => {
    throw error.status === 401 ? wrong : error;
  });
  localStorage.setItem(CREDENTIAL, session.credential);
  drawHeader();
}

const signInFields = () => [
  field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" })),
  field("Your name, for the audit trail", h("input", { name: "name", maxlength: 60, autocomplete: "username" })),
];

const askToSignIn = () =>
  dialog("Sign in", "Sign in", signIn, hint("Changes need the token. If none was set, it is in the file “token” of the server's state folder."), signInFields());

function showSignIn() {
  regions = [];
  session = { signed_in: false, may_change: false, isLocked: true };
  document.querySelector("dialog")?.close();
  drawHeader();
  const enter = async (values) => {
    await signIn(values);
    route();
  };
  const box = h("section", { class: "card narrow" }, heading("Sign in"), hint("This server needs its token, or its read-only token."), form("Sign in", enter, signInFields()));
  fill(document.getElementById("page"), box);
  box.querySelector("input").focus();
}

function signOut() {
  localStorage.removeItem(CREDENTIAL);
  location.reload();
}

const isViewer = () => session.signed_in && !session.may_change;

/** A button for something that needs the token, which it asks for first if need be. */
function changeButton(text, change, attributes) {
  const onclick = async () => {
    try {
      session = await ask("session");
      if (session.may_change || (await askToSignIn())) await change();
      await refresh({ isUrgent: true });
    } catch (error) {
      if (error.status === 401) showSignIn();
      else say(error.message, "bad");
    }
  };
  return button(text, onclick, { ...attributes, ...(isViewer() && { disabled: true, title: "Your token is read-only" }) });
}

const exportButtons = (name, filters) =>
  ["csv", "json"].map((format) =>
    button(`Export ${format.toUpperCase()}`, () => download(`${name}.${format}`, filters?.()).catch((error) => say(error.message, "bad"))),
  );
