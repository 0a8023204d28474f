// The small pieces that every view is made of.

import { el, fill } from "./dom.js";

export const link = (href, ...text) => el("a", { href }, text);
export const quiet = (...text) => el("p.quiet", {}, text);
export const badge = (word, tone = "plain") => el(`span.badge.${tone}`, {}, word);
export const notice = (tone, title, ...text) => el(`div.notice.${tone}`, {}, el("b", {}, title), text.length > 0 && el("p", {}, text));
export const section = (title, ...content) => el("section", {}, el("h2", {}, title), content);
export const flags = (every) => every.map(({ tone, word, message }) =>
  el("div.flag", {}, badge(word, tone), message && quiet(message)));
export const callerOf = ({ user, agent }) => [user, agent].filter(Boolean).join(" via ") || "An unnamed caller";
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

const DATED = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const TIMED = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

/** The time alone if it is today's. */
export function when(moment) {
  const date = new Date(moment);
  return (date.toDateString() === new Date().toDateString() ? TIMED : DATED).format(date);
}

export function timeLeft(expiresAt) {
  const seconds = Math.max(0, Math.floor((Date.parse(expiresAt) - Date.now()) / 1000));
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min left`;
  return seconds >= 60 ? `${Math.floor(seconds / 60)} min left` : `${seconds} s left`;
}

const PHASE_TONES = { Pending: "wait", Approved: "good", Running: "good", Succeeded: "good", Denied: "bad", Failed: "bad", Unknown: "bad" };
const PHASE_WORDS = { Pending: "Waiting", Unknown: "Outcome unknown" };

/** Where an approval stands. One that expired with all the approvals it needed says so. */
export function outcome({ phase, approved }) {
  const unused = phase === "Expired" && approved;
  return badge(unused ? "Approved, expired unused" : (PHASE_WORDS[phase] ?? phase), PHASE_TONES[phase]);
}

export const preview = (pairs) => pairs.map(([name, value]) =>
  el("span.pair", {}, name && el("span.quiet", {}, `${name} `), el("span.exact", {}, value), " "));

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value);
  return el("dl.facts", {}, known.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

export function diff(text) {
  const lines = text.split("\n"), tags = { "+": "ins", "-": "del" };
  return el("pre", {}, lines.length > 2000 ? text : lines.map((line) => el(tags[line[0]] ?? "div", {}, line || " ")));
}

/** Asks before something is done. The dialog closes once `act` has succeeded, and otherwise shows why not. */
export function confirm({ title, text, input, action, danger, act }) {
  const problem = el("p.error", { role: "alert" });
  const button = el(danger ? "button.primary.danger" : "button.primary", {}, action);
  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    await act().then(() => dialog.close(), (error) => fill(problem, error.message));
    button.disabled = false;
  }
  const cancel = el("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = el("dialog", { onclose: () => dialog.remove(), ariaLabel: title },
    el("form", { onsubmit }, el("h2", {}, title), quiet(text), input, problem, el("div.actions", {}, cancel, button)));
  document.body.appendChild(dialog).showModal();
}
