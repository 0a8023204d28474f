// The queue of calls. New ones join at the end, and only the reader changes which one is open.

import { open, timeLeft } from "./call.js";
import { $, callerOf, el, fill, state } from "./dom.js";

const LINGER = 15_000;
const list = $("#rows"), search = $("#queue input"), rows = new Map();
let chosen, panel, user, trouble;

function draw(row, call) {
  row.call = call;
  row.ended = call.open ? undefined : (row.ended ?? Date.now());
  row.classList.toggle("ended", !call.open);
  row.clock = call.phase === "Pending" ? el("span.clock", {}, timeLeft(call)) : null;
  fill(row, el("b.clip", {}, call.tool), el("span", {}, row.clock ?? state(call.phase)),
    el("span.clip.quiet", {}, callerOf(call.caller)), el("span.quiet", {}, call.approvals),
    el("code.clip.quiet", {}, call.preview));
  row.clock = row.querySelector(".clock");
  sift(row);
  if (row === chosen) panel.refresh(call);
}

function sift(row) {
  const text = [row.call.name, row.call.tool, ...Object.values(row.call.caller)].join(" ").toLowerCase();
  row.hidden = !search.value.toLowerCase().split(" ").every((word) => text.includes(word));
}

function choose(row) {
  if (row === chosen) return;
  if (chosen) Object.assign(chosen, { ariaCurrent: null });
  chosen = Object.assign(row, { ariaCurrent: "true" });
  panel = row.panel ??= open(row.call, user, back); // Kept, so a draft outlasts a look at another call.
  $("#call").replaceChildren(panel);
  $("#call").scrollTop = 0;
  panel.arm();
  panel.refresh(row.call);
}

/** A call that the filter hides is closed, or its buttons would seem to belong to one of the rows that are left. */
function closeIfHidden() {
  if (!chosen?.hidden) return;
  chosen.ariaCurrent = null;
  chosen = panel = undefined;
  $("#inbox").classList.remove("reading");
}

function back() {
  $("#inbox").classList.remove("reading");
  chosen?.focus();
}

function read(row) {
  choose(row);
  $("#inbox").classList.add("reading");
  panel.arm();
  panel.focus({ preventScroll: true });
}

function count() {
  closeIfHidden();
  const all = [...rows.values()], waiting = all.filter((row) => row.call.phase === "Pending").length;
  const visible = all.filter((row) => !row.hidden), stop = visible.includes(chosen) ? chosen : visible[0];
  for (const row of all) if ((row.tabIndex === 0) !== (row === stop)) row.tabIndex = row === stop ? 0 : -1;
  fill($("#waiting"), String(waiting));
  $("#waiting").classList.toggle("some", waiting > 0);
  document.title = waiting ? `(${waiting}) Toolcrib` : "Toolcrib";
  $("#queue .empty").hidden = Boolean(visible.length || trouble);
  fill($("#queue .empty"), rows.size ? "No call matches." : "Nothing is waiting. New calls appear here as they come.");
  if (!chosen) fill($("#call"), rows.size > 0 && el("p.empty", {}, "Choose a call to review it."));
}

export function receive({ hello, approvals, gone, error }) {
  const first = hello && !user;
  if (hello) {
    const present = new Set(approvals.map((call) => call.uid));
    [user, gone] = [hello.user, [...rows.keys()].filter((uid) => !present.has(uid))];
  }
  for (const row of gone.map((uid) => rows.get(uid))) {
    if (row?.call.open) draw(row, { ...row.call, open: false, phase: "Gone", message: "It was deleted, or has ended" });
  }
  for (const call of approvals) {
    if (!rows.has(call.uid) && call.open) {
      rows.set(call.uid, list.appendChild(el("button.row", { tabIndex: -1, onclick: () => read(rows.get(call.uid)) })));
    }
    if (rows.has(call.uid)) draw(rows.get(call.uid), call);
  }
  fill($("#queue .error"), (trouble = error));
  if (first && rows.size) choose(list.firstChild);
  count();
}

setInterval(() => {
  const still = list.matches(":hover"), before = rows.size;
  for (const [uid, row] of rows) {
    if (row.clock) {
      const text = timeLeft(row.call);
      if (row.clock.textContent !== text) row.clock.firstChild.data = text;
    } else if (Date.now() - row.ended > LINGER && !still && row !== chosen && row !== document.activeElement) {
      row.remove();
      rows.delete(uid);
    }
  }
  if (rows.size < before) count();
  panel?.tick();
}, 1000);

search.oninput = () => {
  rows.forEach(sift);
  count();
};

$("#inbox").onkeydown = (event) => {
  if (event.key === "Escape" && !event.target.matches("[type=search]")) return back();
  const step = { j: 1, k: -1, ...(list.contains(event.target) && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  if (!step || event.ctrlKey || event.metaKey || event.target.matches("input, textarea")) return;
  event.preventDefault();
  const visible = [...rows.values()].filter((row) => !row.hidden), row = visible[visible.indexOf(chosen) + step];
  if (!row) return;
  choose(row);
  (row.offsetParent ? row : panel).focus();
  count();
};
