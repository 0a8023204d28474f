// Recent calls, from the audit stream.

import { get, paced } from "./api.js";
import { $, callerOf, code, el, facts, fill, reconcile, state, toneOf } from "./dom.js";

const search = $("#calls input"), status = $("#calls select"), records = $("#records");
const SERIES = { good: "ok", wait: "pending", plain: "refused", bad: "failed" };
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const timeOf = (moment) => new Date(moment).toLocaleTimeString();
let asked;

function chart({ bars, step, from }) {
  const tones = Object.keys(SERIES);
  const counts = bars.map((bar) => tones.map((tone) => sum(Object.keys(bar).map((it) => (toneOf(it) === tone ? bar[it] : 0)))));
  const peak = Math.max(...counts.map(sum)), totals = tones.map((_, index) => sum(counts.map((bar) => bar[index])));
  const words = (numbers) => tones.map((tone, index) => `${numbers[index].toLocaleString()} ${SERIES[tone]}`);
  fill($("figcaption"), el("b", {}, step === 1 ? "Last minute" : `Last ${step} minutes`),
    words(totals).map((text, index) => state(text, tones[index])));
  $("#chart").ariaLabel = `Calls over time: ${words(totals).join(", ")}`;
  $("#chart").replaceChildren(...counts.map((bar, at) =>
    el("div", { title: `${timeOf((from + at * step) * 1000)}: ${words(bar).join(", ")}` }, bar.map((count, index) => {
      const piece = count > 0 && el(`div.${tones[index]}`, {});
      if (piece) piece.style.height = `${(100 * count) / peak}%`;
      return piece;
    }))));
  fill($("#axis"), [timeOf(from * 1000), `tallest bar: ${peak} in ${step} s`, "now"].map((text) => el("span", {}, text)));
}

function record(call) {
  const took = call.seconds < 1 ? `${(call.seconds * 1000).toFixed(1)} ms` : `${call.seconds.toFixed(1)} s`;
  const body = el("div", {});
  const ontoggle = () => {
    fill(body, facts({ Time: call.time, Reason: call.reason, Rule: call.rule, Revision: call.revision,
      Tenant: call.caller.tenant, Session: call.caller.session, Approval: call.approval, Trace: call.traceId,
      Approvers: call.approvers?.join(", "), Edited: call.edited && "yes" }),
    el("h3", {}, "Arguments"), code(call.arguments), el("h3", {}, "Result"), el("pre", {}, call.result));
    refresh();
  };
  return el("details", { ontoggle }, el("summary", {}, el("span.quiet", {}, timeOf(call.time)), el("b.clip", {}, call.tool),
    state(call.status), el("span.clip.quiet", {}, callerOf(call.caller)), el("span.clock", {}, took)), body);
}

export const sources = ["calls"];
export const refresh = paced(async () => {
  const query = { query: search.value, status: status.value };
  const page = await get("calls", query).catch((error) => ({ error: error.message }));
  fill($("#calls .error"), page.error);
  if (!page.rows) return;
  $("figure").hidden = !page.kept;
  chart(page);
  const reading = asked === JSON.stringify(query) && records.querySelector("[open], :focus-visible");
  asked = JSON.stringify(query);
  if (!reading) reconcile(records, page.rows, (call) => call.id, record);
  fill($("#calls .empty"), !page.rows.length && !page.error && (page.kept ? "No calls match." : "No calls yet."));
  fill($("#kept"), reading ? "The list is paused while you read a call."
    : page.kept > 0 && `${page.found.toLocaleString()} of the last ${page.kept.toLocaleString()} calls match.`);
}, 500);

search.oninput = status.onchange = refresh;
setInterval(() => $("#calls").hidden || document.hidden || refresh(), 5000); // The chart moves with the clock.
