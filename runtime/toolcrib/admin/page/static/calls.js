// The audit trail: calls, and the decisions and changes around them.

import { go, here, path, pathOf, scope, withQuery } from "./address.js";
import { el, fill, reconcile } from "./dom.js";
import { argumentsOf } from "./fields.js";
import { badge, callerOf, facts, link, outcome, preview, quiet, section, when } from "./parts.js";
import { loader, namespaceOf, problemLine } from "./views.js";

const TONES = { ok: "good", pending: "wait", denied: "plain", invalid: "plain", limited: "plain", unavailable: "bad", timeout: "bad", error: "bad" };
const SERIES = { good: "ok", wait: "asked for approval", plain: "refused", bad: "failed" };
const EVENTS = { call: "Call", decision: "Decision", approval: "Approval ended", change: "Change", stop: "Stop", loss: "Records lost" };
const EXACT = ["Tool", "User", "Agent", "Tenant", "Approver", "Approval"];
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

function chart({ bars, step, from, newest }) {
  const tones = Object.keys(SERIES);
  const counts = bars.map((bar) => tones.map((tone) => sum(Object.keys(bar).map((it) => ((TONES[it] ?? "plain") === tone ? bar[it] : 0)))));
  const peak = Math.max(...counts.map(sum)), totals = tones.map((_, index) => sum(counts.map((bar) => bar[index])));
  const words = (numbers) => tones.map((tone, index) => `${numbers[index].toLocaleString()} ${SERIES[tone]}`);
  const period = newest ? `Newest ${newest.toLocaleString()} calls` : step === 1 ? "Last minute" : `Last ${step} minutes`;
  return el("figure.card", {},
    el("figcaption", {}, el("b", {}, period), words(totals).map((text, index) => el(`span.state.${tones[index]}`, {}, text))),
    el("div.chart", { role: "img", ariaLabel: `Calls over time: ${words(totals).join(", ")}` }, counts.map((bar, at) =>
      el("div", { title: `${when((from + at * step) * 1000)}: ${words(bar).join(", ")}` }, bar.map((count, index) => {
        const piece = count > 0 && el(`div.${tones[index]}`, {});
        if (piece) piece.style.height = `${(100 * count) / peak}%`;
        return piece;
      })))),
    el("div.axis.quiet", {}, [when(from * 1000), `tallest bar: ${peak} in ${step} s`, "now"].map((text) => el("span", {}, text))));
}

/** A record says what was true when it was written. For a call that asked for approval, the approval says what is now. */
function statusOf({ event, status, outcome: word, approval }) {
  if (event === "decision") return word === "Deny" ? badge("Denied", "bad") : badge("Approved", "good");
  if (event === "approval") return [el("span.quiet", {}, "Approval: "), outcome({ phase: word })];
  if (event !== "call") return badge([EVENTS[event] ?? event, word && `: ${word}`], event === "change" ? "info" : "bad");
  if (status !== "pending") return badge(status, TONES[status]);
  return approval && approval.phase !== "Pending" ? [el("span.quiet", {}, "Asked: "), outcome(approval)]
    : approval ? outcome(approval) : badge("Asked for approval");
}

function recordOf(record) {
  const { seconds, caller, approval } = record, namespace = namespaceOf(record);
  const { edited, preview: pairs } = record.status === "pending" && approval?.edited ? approval : record; // The outcome is the edit's.
  const took = seconds !== null && (seconds < 1 ? `${(seconds * 1000).toFixed(1)} ms` : `${seconds.toFixed(1)} s`);
  return [
    el("summary", {}, el("span.clock", {}, when(record.time)),
      el("span.clip", {}, el("b", {}, record.tool ?? record.subject), " ", preview(pairs)),
      el("span.clip.quiet", {}, record.by ? `by ${record.by}` : caller && callerOf(caller), namespace && ` · ${namespace}`),
      el("span", {}, edited && badge("Edited", "info"), statusOf(record))),
    el("div.stack", {}, facts({ Time: record.time, Took: took, ...record.details,
      ...(approval && { Approval: link(pathOf("approvals", approval), approval.name) }) }),
    record.arguments && section(edited && !record.edited ? "Arguments, before the edit" : "Arguments", argumentsOf(record.arguments)),
    record.result && section("Result", el("pre", {}, record.result))),
  ];
}

/** A list of records that holds still while one of them is being read. */
function recordList(ask, onPage, most = Infinity) {
  let asked;
  const problem = problemLine(), records = el("div.records", {}), empty = el("p.empty", {}, "Loading…"), paused = quiet();
  const sheet = el("div.sheet", {}, records, empty);
  const refresh = loader(ask, (page) => {
    const reading = page && asked === JSON.stringify(ask()) && records.querySelector("[open], :focus-visible");
    asked = JSON.stringify(ask());
    sheet.hidden = !page;
    fill(paused, reading && "The list is paused while you read a record.");
    if (reading) return;
    reconcile(records, page?.rows.slice(0, most) ?? [], (record) => record.id, () => el("details", {}), recordOf);
    fill(empty, page?.rows.length === 0 && (page.cursor ? "None so far. Press Older to search further back." : "No record matches."));
    onPage(page);
  }, problem);
  return Object.assign(el("div", {}, problem, sheet, paused), { refresh });
}

export const recentCalls = (ask) => recordList(ask, () => {}, 10);

export function callsView() {
  const choice = (name, label, options) => el("label", {}, label, el("select", { name },
    el("option", { value: "" }, "Any"), options.map(([value, text]) => el("option", { value }, text))));
  const search = el("input", { type: "search", name: "q", ariaLabel: "Search calls", placeholder: "Search any value, such as an order or a revision" });
  const more = el("details.more", {}, el("summary", {}, "Exact filters"), el("div.filters", {},
    EXACT.map((label) => el("label", {}, label, el("input", { name: label.toLowerCase() }))),
    choice("status", "Status", Object.keys(TONES).map((status) => [status, status])), choice("event", "Event", Object.entries(EVENTS))));
  function apply(event) {
    event.preventDefault();
    const query = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
    go(withQuery(location.pathname, query), { replace: true });
  }
  const form = el("form", { role: "search", onsubmit: apply, onchange: apply }, el("div.bar", {}, search, el("button", {}, "Search")), more);
  const figure = el("div", {}), pages = el("div.pager", {});
  const turn = (cursor, label) => el("button", { onclick() { go(withQuery(location.pathname, { ...here().query, cursor })); view.scrollTop = 0; } }, label);
  const list = recordList(() => [path("calls", scope), { ...here().query, chart: !here().query.cursor }], (page) => {
    fill(figure, page?.chart && chart(page.chart));
    fill(pages, here().query.cursor && turn("", "Newest"), page?.cursor && turn(page.cursor, "Older"));
  });
  const view = el("div.page", {}, el("div", {}, el("h1", {}, "Calls"), quiet("The audit trail, newest first.")), form, figure, list, pages);
  more.open = matchMedia("(min-width: 861px)").matches;
  return Object.assign(view, {
    refresh: list.refresh,
    arrive({ query }) {
      for (const input of form.querySelectorAll("[name]")) input.value = query[input.name] ?? "";
      more.open ||= Object.keys(query).some((name) => !["q", "cursor"].includes(name));
    },
  });
}
