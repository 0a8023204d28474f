const $ = (selector) => document.querySelector(selector);
if (!/^#[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/.test(location.hash)) {
  history.replaceState(null, "", `#${crypto.randomUUID()}`);
}
addEventListener("hashchange", () => location.reload());
const session = `/sessions/${location.hash.slice(1)}`;
const UNREACHABLE = "The chat cannot be reached. Try again in a moment.";
let asked, latest, shown = [], requests = Promise.resolve();

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children); // Strings become text, never markup.
  return made;
}

function line({ from, text, tool, outcome }) {
  if (from !== "tool") return element("p", from, text);
  return element("p", `tool ${outcome}`, element("b", "", `${tool} · ${outcome}`), text);
}

// Characters that hide or reorder text are spelled out, so that the user confirms what they read.
const visible = (text) => text.replace(/\p{Cf}/gu, (mark) => `\\u{${mark.codePointAt(0).toString(16)}}`);

// A question never takes the focus, and gives it back once it is gone. So no key that was meant for a message, or for
// the question before, can answer it.
function ask(next) {
  if (next?.approval === asked?.approval && next?.by === asked?.by) return;
  if ($("#asking").contains(document.activeElement)) $("#text").focus();
  asked = next;
  $("#asking").hidden = !asked;
  if (!asked) return;
  const mine = asked.by === "Caller";
  const until = new Date(asked.expiresAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  $("#question").textContent = mine ? `Run ${asked.tool}?` : `${asked.tool} needs an approver`;
  $("#why").textContent = asked.why;
  $("#arguments").textContent = visible(asked.arguments);
  $("#expiry").textContent = `It expires on ${until}. ${mine ? "A new message cancels it." : "The chat goes on by itself."}`;
  $("#approval").textContent = mine ? "" : `An approver runs: toolcrib approve ${asked.approval}`;
  $("#deny").textContent = mine ? "Deny" : "Cancel the request";
  $("#confirm").hidden = !mine;
}

function render(view) {
  $("#offline").textContent = "";
  if (latest === (latest = JSON.stringify(view))) return;
  $("#model").textContent = view.model ?? "Scripted model, not an AI";
  $("#replica").textContent = `replica ${view.replica}`;
  $("#hint").hidden = view.lines.length > 0;
  $("#fault").textContent = view.fault;
  document.body.classList.toggle("busy", view.busy);
  // Only new lines are added, so that a screen reader does not read the rest again.
  const lines = view.lines.map((each) => JSON.stringify(each));
  if (shown.some((each, index) => each !== lines[index])) $("#lines").replaceChildren();
  $("#lines").append(...view.lines.slice($("#lines").children.length).map(line));
  shown = lines;
  ask(view.pending[0]);
  $("main").scrollTop = $("main").scrollHeight;
}

// This page's requests go one after another. The result says whether the server took this one.
function post(path, body) {
  return (requests = requests.then(async () => {
    $("#fault").textContent = "";
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(`${session}/${path}`, options).catch(() => null);
    if (!response?.ok) $("#fault").textContent = response ? await response.text() : UNREACHABLE;
    return response?.ok;
  }));
}

function answer(event, confirmed) {
  if (event.detail > 1) return; // The second half of a double click must not answer the next question.
  $("#text").focus();
  post("answers", { call: asked.call, confirmed });
}

$("form").onsubmit = async (event) => {
  event.preventDefault();
  const text = $("#text").value;
  $("#text").value = "";
  if (!(await post("messages", { text }))) $("#text").value ||= text;
};
$("#confirm").onclick = (event) => answer(event, true);
$("#deny").onclick = (event) => answer(event, false);

// A browser opens at most six connections to a server, and a stream holds one. So only the tab that was used last has
// a stream. The others ask once a second, as does that one while its stream is broken.
let events;
function listen() {
  if (events) return;
  const mine = (events = new EventSource(`${session}/events`));
  mine.onmessage = (event) => render(JSON.parse(event.data));
  navigator.locks.request("events", { steal: true }, () => new Promise(() => {})).catch(() => {
    mine.close();
    events = null;
  });
}
addEventListener("focus", listen);
listen();

const streaming = () => events?.readyState === EventSource.OPEN;
while (true) {
  await new Promise((resolve) => setTimeout(resolve, 1000));
  if (streaming()) continue;
  try {
    const response = await fetch(session);
    if (!response.ok) $("#offline").textContent = await response.text();
    else await response.json().then((view) => streaming() || render(view));
  } catch {
    $("#offline").textContent = UNREACHABLE;
  }
}
