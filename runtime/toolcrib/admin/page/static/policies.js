// The list of policies, and one policy with its rules.

import { path, pathOf, withQuery } from "./address.js";
import { el } from "./dom.js";
import { badge, counted, facts, flags, link, quiet, section } from "./parts.js";
import { listView, named, rowView } from "./views.js";

const ACTION_TONES = { Deny: "bad", "Require approval": "wait", Grant: "good" };
const isBroken = (policy) => policy.flags.some((flag) => flag.word === "Broken");

export const policyTag = (policy) => el(`a.tag${isBroken(policy) ? ".bad" : policy.dryRun ? ".dry" : ""}`,
  { href: pathOf("policies", policy) }, policy.name, isBroken(policy) && " (broken)", policy.dryRun && " (dry run)");

function toolsOf({ namespace, name, clusterWide, selectedTools }) {
  const text = selectedTools === null ? "Not counted yet" : counted(selectedTools, "tool");
  return selectedTools ? link(withQuery(path("tools", !clusterWide && namespace), { q: name }), text) : text;
}

const rulesOf = ({ rules, dryRun }) => el("ul.plain", {}, rules.map(({ action, when, always, message, settings }) =>
  el("li", {}, el("p", {}, badge(dryRun ? `Would ${action.toLowerCase()}` : action, dryRun ? "plain" : (ACTION_TONES[action] ?? "info")),
    always ? " always" : when && [" when ", el("code.exact", {}, when)]), message && el("p", {}, message),
  Object.entries(settings).map(([name, text]) => quiet(`${name}: ${text}`)))));

export const policyCard = (policy) => el("div.card.stack", {},
  el("div", {}, el("h3", {}, link(pathOf("policies", policy), policy.name), " ", policy.clusterWide && el("span.tag", {}, "cluster-wide")), flags(policy.flags)), facts(policy.scope), rulesOf(policy));

export const policiesView = () => listView({
  title: "Policies",
  intro: "The rules on who may call what, and which calls need a person.",
  placeholder: "Search names and rules",
  none: "There are no policies yet.",
  columns: {
    Policy: (policy) => [named("policies", policy), quiet(policy.actions.join(", "))],
    State: (policy) => flags(policy.flags),
    "Applies to": toolsOf,
  },
});

export const policyView = (place) => rowView(place, "Policies", (policy) => [
  el("h1", {}, policy.name),
  el("div.card.stack", {}, el("div", {}, flags(policy.flags)), facts({ Namespace: !policy.clusterWide && policy.namespace, ...policy.scope,
    "Loaded in": policy.selectedNamespaces > 0 && `${policy.propagatedNamespaces ?? 0} of ${counted(policy.selectedNamespaces, "namespace")}`,
    "Applies to": toolsOf(policy), Pods: policy.pods, "Not yet loaded by": policy.lagging })),
  policy.variables.length > 0 && section("Variables", el("dl.fields", {}, policy.variables.map(({ name, expression, show }) =>
    el("div", {}, el("dt", {}, name, show && el("small", {}, "Approvers see it")), el("dd", {}, el("code.exact", {}, expression)))))),
  section("Rules", rulesOf(policy)),
]);
