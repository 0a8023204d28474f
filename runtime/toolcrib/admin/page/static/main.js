// The frame around every view: the header, the banners, and which view the address asks for.

import { go, here, navigate, path, scope } from "./address.js";
import { get, pause, serial, signOut } from "./api.js";
import { callsView } from "./calls.js";
import { connectedView, connectionsView, connectView } from "./connections.js";
import { $, el, fill } from "./dom.js";
import { policiesView, policyView } from "./policies.js";
import { approvalsView } from "./queue.js";
import { serversView, serverView } from "./servers.js";
import { follow, session } from "./session.js";
import { stopBanner } from "./stops.js";
import { canariesView, toolsView, toolView } from "./tools.js";

// Each section's list, and the view of one of its rows.
const VIEWS = {
  approvals: [approvalsView, approvalsView],
  calls: [callsView],
  tools: [toolsView, toolView],
  policies: [policiesView, policyView],
  servers: [serversView, serverView],
  canaries: [canariesView],
  connections: [connectionsView],
  connect: [null, connectView],
  connected: [connectedView],
};
const picker = $("#namespace");
let view, shown, namespaces, refresh;

function drawHeader() {
  const { viewer, waiting, trouble, onlyNamespace } = session, { section, name } = here();
  for (const link of document.querySelectorAll("nav [data-section]")) {
    link.href = path(link.dataset.section, scope);
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
  $("#waiting").hidden = !waiting;
  fill($("#waiting"), waiting.toLocaleString());
  document.title = `${waiting ? `(${waiting}) ` : ""}${name || section[0].toUpperCase() + section.slice(1)} · Toolcrib`;
  if (trouble || viewer) {
    $("#link").className = `state ${trouble ? "bad" : "good"}`;
    fill($("#link"), trouble ? "Offline" : "Live");
  }
  fill($("#offline"), trouble && [trouble.message, trouble.passing && " What you see may be out of date. Trying again…"]);
  fill($("#who"), viewer && [el("span.quiet", {}, "Signed in as "), el("b", {}, viewer.name)]);
  $("#who").title = viewer ? [viewer.name, ...viewer.groups].join("\n") : "";
  $("#sign-out").hidden = !viewer?.signOut;
  const choices = onlyNamespace ? [onlyNamespace] : [...new Set(["", ...(namespaces ?? []), scope])];
  fill(picker, choices.map((value) => el("option", { value }, value || "All namespaces")));
  Object.assign(picker, { hidden: !viewer, disabled: Boolean(onlyNamespace), value: onlyNamespace ?? scope });
}

/** A view that is slow to load rests between refreshes, so that one tab cannot keep the server busy. */
const refresher = (it) => serial(async () => {
  const started = performance.now();
  if (it.isConnected) await it.refresh();
  const took = performance.now() - started;
  if (took > 1000) await pause(Math.min(3 * took, 10_000));
});

const findNamespaces = () => get("/namespaces").then((found) => { ({ namespaces } = found); drawHeader(); }, () => {});

picker.onchange = () => go(path(here().section.replace(/^connect.*/, "connections"), picker.value));
picker.onfocus = findNamespaces;
$("#sign-out").onclick = () => signOut(session.viewer.signOut).catch((error) => fill($("#offline"), error.message));

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || $("dialog")) return;
  const typing = event.target.matches("input, textarea, select");
  if (event.key === "/" && !typing) {
    event.preventDefault();
    $("main [type=search]")?.focus();
  } else view.key?.(event, typing);
});

navigate((place) => {
  const key = place.section === "approvals" ? place.section : location.pathname;
  $("dialog")?.close();
  if (key !== shown) {
    view = VIEWS[place.section][place.name ? 1 : 0](place);
    $("main").replaceChildren(view);
    [shown, refresh] = [key, refresher(view)];
  }
  view.arrive?.(place);
  drawHeader();
  view.refresh();
});

let namespacesAsked;
follow(() => {
  drawHeader();
  fill($("#stops"), session.stops.map(stopBanner));
  view.onSession?.();
  if (session.trouble) return;
  if (!document.hidden) refresh();
  // Finding the namespaces may load every Tool, which must not hold up the first view.
  if (!session.onlyNamespace) namespacesAsked ??= setTimeout(findNamespaces, 1000);
});
