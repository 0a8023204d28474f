// The catalogue. Rows may move as tools come and go, so a stop is confirmed in a dialog that names its target.

import { get, paced, post } from "./api.js";
import { $, el, fill, reconcile, state } from "./dom.js";

const search = $("#tools [type=search]"), troubled = $("#tools [type=checkbox]");
let start = 0, size = 0;

function confirm(target, lift) {
  const [kind, name] = target.split("/");
  const subject = { tool: name, group: `the group ${name}`, all: "all tools" }[kind];
  const reason = el("input", { hidden: lift, ariaLabel: "Reason", placeholder: "Reason (models are told)" });
  const problem = el("p.error", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      const { remaining } = await post("stop", { kind, name, lift, reason: reason.value });
      if (remaining.length) fill(problem, `Lifted, but ${remaining.join(", and ")}.`);
      else dialog.close();
    } catch (error) {
      fill(problem, error.message);
    }
  }
  const dialog = el("dialog", { onclose: () => dialog.remove(), ariaLabel: "Emergency stop" }, el("form", { onsubmit },
    el("h2", {}, lift ? `Lift the stop on ${subject}?` : `Stop ${subject}?`),
    el("p.quiet", {}, lift ? "Agents can make these calls again, under the usual policies."
      : "Every agent in this namespace refuses new calls until the stop is lifted. Running calls finish."),
    reason, problem, el("div.actions", {}, el("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      el(lift ? "button.primary" : "button.primary.danger", {}, lift ? "Lift stop" : "Stop now"))));
  document.body.appendChild(dialog).showModal();
}

function health({ conditions: { Ready, Healthy, Propagated }, stops, enabled, rolledBack, pods }) {
  const line = (word, tone, message) => el("div", {}, state(word, tone), message && el("p.quiet", {}, message));
  const fine = enabled && !stops.length ? "good" : "plain";
  const of = (it, yes, no, tone) => it && (it.status === "True" ? line(yes, fine) : line(no, tone, it.message));
  return [
    stops.length > 0 && line("Stopped", "bad"),
    !enabled && Ready?.reason !== "Disabled" && line("Disabled", "plain"),
    of(Ready, Ready?.reason, Ready?.reason, "bad") ?? line("Waiting for the operator", "wait"),
    of(Healthy, "Healthy", Healthy?.status === "False" ? "Unhealthy" : "Health unknown", "bad"),
    of(Propagated, "Propagated", "Not on every pod", "wait"),
    pods && el("p.quiet", {}, `Pods: ${pods}`),
    rolledBack && line(`Rolled back ${rolledBack.revision}`, "wait", rolledBack.message),
  ];
}

function toolRow({ resource }) {
  const cells = [0, 1, 2, 3].map(() => el("div", {})), button = el("button", {}), target = `tool/${resource}`;
  function update(tool) {
    const stopped = tool.stops.some((stop) => stop.target === target);
    fill(cells[0], el("b", {}, tool.name), tool.group && el("span.tag", {}, tool.group), el("p.quiet", {}, tool.description));
    fill(cells[1], health(tool));
    fill(cells[2], el("code", {}, tool.revision), el("p.quiet", {}, tool.implementation),
      tool.canary && el("p", {}, `Canary on ${tool.canary.percent}%: `, el("code", {}, tool.canary.revision)));
    fill(cells[3], tool.policies.map((name) => el("span.tag", {}, name)),
      !tool.policies.length && el("span.quiet", {}, tool.policiesKnown ? "No policies" : "Policies unknown"));
    fill(button, stopped ? "Lift stop" : "Stop");
    button.ariaLabel = `${stopped ? "Lift the stop on" : "Stop"} ${tool.name}`;
    button.onclick = () => confirm(target, stopped);
  }
  return el("div.tool", { role: "listitem", update }, cells, button);
}

function stopRow({ name, target }) {
  const text = el("p", {});
  const update = ({ by, reason, pods, lagging }) =>
    fill(text, el("b", {}, `Stopped: ${target ?? name}`), by && ` by ${by}`, reason && `. ${reason}`,
      pods && [el("br", {}), `Pods: ${pods}`], lagging && [". ", el("b", {}, `Not yet confirmed by ${lagging}`)]);
  return el("div.stop", { update }, text, target && el("button", { onclick: () => confirm(target, true) }, "Lift stop"));
}

export const sources = ["tools", "toolpolicies", "leases"];
export const refresh = paced(async () => {
  const asked = start, query = { query: search.value, troubled: troubled.checked, start };
  const page = await get("tools", query).catch((error) => ({ error: error.message }));
  fill($("#tools .error"), page.error);
  if (!page.rows || asked !== start) return;
  ({ start, size } = page);
  const rows = page.rows.map((row) => ({ ...row, policiesKnown: page.policiesKnown }));
  reconcile($("#stops"), page.stops, (stop) => stop.name, stopRow);
  reconcile($("#catalogue"), rows, (tool) => tool.resource, toolRow);
  fill($("#tools .empty"), !rows.length && !page.error && "No tools match.");
  fill($("#range"), rows.length > 0 && `${start + 1} to ${start + rows.length} of ${page.found.toLocaleString()}`);
  $("#previous").disabled = !start;
  $("#next").disabled = start + size >= page.found;
});

function turn(to) {
  start = Math.max(0, to);
  $("#tools").scrollTop = 0;
  refresh();
}

search.oninput = troubled.onchange = () => turn(0);
$("#previous").onclick = () => turn(start - size);
$("#next").onclick = () => turn(start + size);
$("#stop-all").onclick = () => confirm("all", false);
