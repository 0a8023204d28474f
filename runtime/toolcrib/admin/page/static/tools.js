// The list of tools, the list of canaries, and one tool.

import { path, withQuery } from "./address.js";
import { recentCalls } from "./calls.js";
import { el } from "./dom.js";
import { badge, counted, diff, facts, flags, link, quiet, section, when } from "./parts.js";
import { policyCard, policyTag } from "./policies.js";
import { liftButton, stopButton } from "./stops.js";
import { listView, named, rowView } from "./views.js";

const stopOrLift = (tool, label) =>
  tool.stop ? tool.stop.mayLift && liftButton(tool.stop) : tool.mayStop && stopButton(tool.namespace, `tool/${tool.name}`, label);

export const toolsView = () => listView({
  title: "Tools",
  intro: "What agents can call, and the state that each is in.",
  placeholder: "Search names, groups and descriptions, or name a policy",
  none: "There are no tools yet.",
  actions: ({ mayStopAll }) => mayStopAll && stopButton(mayStopAll, "all", "Stop all tools"),
  columns: {
    Tool: (tool) => [named("tools", tool, tool.tool), tool.group && el("span.tag", {}, tool.group), quiet(tool.description)],
    State: (tool) => [flags(tool.flags), tool.pods && quiet(`Pods: ${tool.pods}`)],
    Policies: ({ policies }) => (policies?.length ? policies.map(policyTag) : quiet(policies ? "No policies" : "You cannot see policies")),
    Action: (tool) => stopOrLift(tool, "Stop"),
  },
});

/** The share of a canary's calls that failed, with a line at the share that rolls it back. */
function errorMeter({ calls, errors, limit, minCalls }) {
  if (calls === undefined) return quiet("Not counted");
  const share = calls ? (100 * errors) / calls : 0, bar = el(share > limit ? "div.bad" : "div.good", {}), line = el("span", {});
  bar.style.width = `${share}%`;
  line.style.left = `${limit}%`;
  return [el("p", {}, el("b", {}, `${errors.toLocaleString()} of ${counted(calls, "call")} failed`), ` (${Math.round(share)}%)`),
    el("div.meter", {}, bar, line),
    quiet(`The limit is ${limit}%.`, calls < minCalls && ` It is not judged until it has had ${counted(minCalls, "call")}.`)];
}

export const canariesView = () => listView({
  title: "Canaries",
  intro: "Changes that some callers get first, and those that were rolled back.",
  placeholder: "Search by tool",
  none: "No change is being tried.",
  columns: {
    Tool: (tool) => [named("tools", tool, tool.tool), tool.revision && quiet("Stable: ", el("code", {}, tool.revision))],
    Canary: ({ canary, rolledBack }) => [canary ? badge(canary.flag.word, canary.flag.tone) : badge("Rolled back", "bad"),
      quiet(el("code", {}, (canary ?? rolledBack).revision), canary && `, for ${canary.percent}% of callers`)],
    Errors: ({ canary, rolledBack }) => (canary?.calls >= 0 ? errorMeter(canary) : quiet((canary?.flag ?? rolledBack).message)),
  },
});

const parameterRow = (sensitive) => ({ name, label, description, kinds, options, required }) => el("div", {},
  el("dt", {}, label, el("small", {}, el("code", {}, name))),
  el("dd", {}, el("span.tag", {}, kinds.length > 3 ? "any value" : kinds.join(" or ")), required && el("span.tag", {}, "required"),
    sensitive.includes(name) && el("span.tag", {}, "sensitive"), description && el("p", {}, description),
    options.length > 0 && quiet(`One of ${options.join(", ")}`)));

function approvalOf({ approval, rules }) {
  const asking = rules.filter((policy) => !policy.dryRun && policy.asksApproval).map((policy) => policy.name);
  const who = approval && (approval.by === "Caller" ? "the caller's confirmation" : counted(approval.count, "approver"));
  const groups = approval?.groups?.length ? ` from ${approval.groups.join(" or ")}` : "";
  return [el("p", {}, approval ? `Every call needs ${who}${groups}, within ${approval.expiresAfter}.` : "The tool itself asks for none."),
    asking.length > 0 && el("p", {}, `Some calls need approval under ${asking.join(", ")}.`)];
}

const revisionRow = ({ revision, role, created, version, diff: change }) => el("li", {},
  el("p.line", {}, el("code", {}, revision), version && el("span.tag", {}, version),
    role && badge(role, { stable: "good", canary: "info" }[role] ?? "bad"), el("span.clock", {}, when(created))),
  change && el("details", {}, el("summary", {}, "What changed"), diff(change)));

function drawTool(tool) {
  const { parameters, revisions, namespace } = tool, unseen = quiet("You cannot see its revisions, or none is being served.");
  return [
    el("div.heading", {}, el("h1", {}, tool.tool), stopOrLift(tool, `Stop ${tool.name}`)),
    el("div.card.stack", {}, el("div", {}, flags(tool.flags)), el("p.prose", {}, tool.description), facts({
      Namespace: namespace, Group: tool.group, Type: tool.implementation, Revision: tool.revision, Pods: tool.pods,
      Server: tool.server && link(path("servers", namespace, tool.server), tool.server),
      "Read-only": tool.readOnly && "Yes", "Permissions needed": tool.permissions.join(", "),
    })),
    tool.canary && section("Canary", el("div.card", {}, errorMeter(tool.canary))),
    section("Parameters", !parameters ? unseen : [
      parameters.length ? el("dl.fields", {}, parameters.map(parameterRow(tool.sensitive))) : quiet("It declares none."),
      el("details", {}, el("summary", {}, "The schema"), el("pre", {}, tool.schema))]),
    section("Approval", el("div.card", {}, approvalOf(tool))),
    section("Policies", tool.rules.length ? el("div.stack", {}, tool.rules.map(policyCard))
      : quiet(tool.policies ? "No policy selects it." : "You cannot see policies."),
    !tool.clusterPoliciesKnown && quiet("Cluster-wide policies may apply too. You cannot see those.")),
    section("Revisions", revisions?.length ? el("ul.plain", {}, revisions.map(revisionRow)) : unseen),
  ];
}

export function toolView(place) {
  let name;
  const view = rowView(place, "Tools", (tool) => { name = tool.tool; return drawTool(tool); });
  const calls = recentCalls(() => [path("calls", place.namespace), { tool: name, event: "call" }]), loadTool = view.refresh;
  const all = link("/calls", "All its calls"), part = Object.assign(section("Recent calls", calls, el("p", {}, all)), { hidden: true });
  view.append(part);
  view.refresh = async () => {
    await loadTool();
    if (!name) return;
    all.href = withQuery(path("calls", place.namespace), { tool: name });
    part.hidden = false;
    await calls.refresh();
  };
  return view;
}
