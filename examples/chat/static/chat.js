const $ = (selector) => document.querySelector(selector);
const dialog = $("dialog");
if (!/^#[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(location.hash)) {
  history.replaceState(null, "", `#${crypto.randomUUID()}`);
}
addEventListener("hashchange", () => location.reload());
const session = `/sessions/${location.hash.slice(1)}`;
const STATES = { success: "ran", error: "failed", denied: "denied", interrupted: "cancelled", unknown: "outcome unknown" };
let asked, shown = [], turns = Promise.resolve();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // Strings become text, never markup.
  return made;
}

function line({ from, text, tool, state }) {
  if (from !== "tool") return element("p", from, text);
  return element("p", `tool ${state}`, element("b", "", `${tool} · ${STATES[state]}`), text);
}

// Characters that hide or reorder text are spelled out, so that the user confirms what they read.
const visible = (text) => text.replace(/\p{Cf}/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);

function ask() {
  const mine = asked.by === "Caller";
  $("#question").textContent = mine ? `Run ${asked.tool}?` : `${asked.tool} needs an approver`;
  $("#why").textContent = asked.why;
  $("#arguments").textContent = visible(asked.arguments);
  $("#approval").textContent = mine ? "" : `An approver runs: toolcrib approve ${asked.approval}`;
  $("#confirm").textContent = mine ? "Confirm" : "Run if approved";
  dialog.showModal();
  $("#deny").focus();
}

function render(view) {
  $("#model").textContent = view.model ?? "Scripted model, not an AI";
  $("#replica").textContent = `replica ${view.replica}`;
  $("#hint").hidden = view.lines.length > 0;
  // Only new lines are added, so that a screen reader does not read the rest again.
  const lines = view.lines.map((each) => JSON.stringify(each));
  if (shown.some((each, index) => each !== lines[index])) $("#lines").replaceChildren();
  $("#lines").append(...view.lines.slice($("#lines").children.length).map(line));
  shown = lines;
  [asked] = view.pending;
  $("#waiting").hidden = !asked;
  $("main").scrollTop = $("main").scrollHeight;
  if (asked) ask();
  else dialog.close();
}

// This page's requests go one after another. The result says whether the server took this one.
function post(path, body) {
  return (turns = turns.then(async () => {
    $("#fault").textContent = "";
    document.body.classList.add("busy");
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(`${session}/${path}`, options).catch(() => null);
    if (!response?.ok) $("#fault").textContent = response ? await response.text() : "The server cannot be reached.";
    document.body.classList.remove("busy");
    return response?.ok;
  }));
}

function answer(confirmed) {
  dialog.close();
  post("answers", { call: asked.call, confirmed });
}

$("form").onsubmit = async (event) => {
  event.preventDefault();
  const text = $("#text").value;
  $("#text").value = "";
  if (!(await post("messages", { text }))) $("#text").value ||= text;
};
// The second half of a double click must not answer the next question.
$("#confirm").onclick = (event) => event.detail < 2 && answer(true);
$("#deny").onclick = (event) => event.detail < 2 && answer(false);
$("#later").onclick = () => dialog.close();
$("#review").onclick = ask;
dialog.onclose = () => dialog.open || $("#text").focus();

const events = new EventSource(`${session}/events`);
events.onmessage = (event) => render(JSON.parse(event.data));
events.onerror = () => ($("#replica").textContent = "reconnecting…");
