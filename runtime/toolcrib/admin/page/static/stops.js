// Emergency stops. Rows may move as tools come and go, so each is confirmed in a dialog that names its target.

import { path } from "./address.js";
import { post } from "./api.js";
import { el } from "./dom.js";
import { confirm } from "./parts.js";
import { session } from "./session.js";

function subjectOf(namespace, target) {
  const [kind, name] = target.split("/");
  return ({ tool: name, group: `the group ${name}`, host: `the host ${name}`, all: "all tools" }[kind] ?? target) + (session.onlyNamespace ? "" : ` in ${namespace}`);
}

function change(namespace, target, more) {
  const [kind, name] = target.split("/");
  return post(path("stops", namespace), { kind, name, ...more });
}

export function stopButton(namespace, target, label) {
  const subject = subjectOf(namespace, target);
  function onclick() {
    const input = el("input", { ariaLabel: "Reason", placeholder: "Reason (models are told)", maxLength: 1000 });
    confirm({ title: `Stop ${subject}?`, input, action: "Stop now", danger: true,
      text: "Every agent refuses new calls until the stop is lifted, and waiting calls are cancelled. Running calls finish.",
      act: () => change(namespace, target, { reason: input.value }) });
  }
  return el("button.danger", { ariaLabel: `Stop ${subject}`, onclick }, label);
}

export function liftButton({ namespace, name, target }) {
  const subject = subjectOf(namespace, target);
  function onclick() {
    const others = session.stops.filter((stop) => stop.namespace === namespace && stop.name !== name);
    const stays = others.map((stop) => ` The stop on ${stop.target ? subjectOf(namespace, stop.target) : stop.name} stays.`);
    confirm({ title: `Lift the stop on ${subject}?`, action: "Lift stop",
      text: `Agents can make these calls again, under the usual policies.${stays.join("")}`,
      act: () => change(namespace, target, { lift: true }) });
  }
  return el("button", { ariaLabel: `Lift stop on ${subject}`, onclick }, "Lift stop");
}

export function stopBanner(stop) {
  const { namespace, name, target, by, reason, pods, lagging } = stop;
  return el("div.banner.bad", {}, el("p", {},
    el("b", {}, `Emergency stop: ${subjectOf(namespace, target ?? name)}.`), by && ` By ${by}.`, reason && ` ${reason}`,
    pods && ` · Pods: ${pods}`, lagging && [". ", el("b", {}, `Not yet confirmed by ${lagging}`)]), stop.mayLift && liftButton(stop));
}
