// The list of servers, and one server with the definitions that it holds back.

import { el } from "./dom.js";
import { badge, counted, diff, facts, flags, quiet, section } from "./parts.js";
import { listView, named, rowView } from "./views.js";

export const serversView = () => listView({
  title: "Servers",
  intro: "The MCP servers and APIs that tools come from.",
  placeholder: "Search names and addresses",
  none: "There are no servers yet.",
  columns: {
    Server: (server) => [named("servers", server), el("span.tag", {}, server.type), quiet(server.upstream)],
    State: (server) => flags(server.flags),
    Serves: (server) => counted(server.tools ?? 0, "tool"),
  },
});

export const serverView = (place) => rowView(place, "Servers", ({ name, namespace, held, skipped, ...server }) => [
  el("h1", {}, name),
  el("div.card.stack", {}, el("div", {}, flags(server.flags)),
    facts({ Namespace: namespace, Type: server.type, Upstream: server.upstream, Serves: counted(server.tools ?? 0, "tool") })),
  section("Held back", held.length === 0 ? quiet("Nothing is held back.") : el("div.stack", {},
    el("p", {}, "The upstream has added or changed these. To serve them, run ", el("code", {}, `toolcrib accept ${name} -n ${namespace}`), "."),
    held.map((each) => el("div.card.stack", {}, el("h3", {}, each.name, " ", badge(each.change, "wait")), diff(each.diff))))),
  skipped.length > 0 && section("Not supported", el("ul.plain", {}, skipped.map((each) => el("li", {}, el("b", {}, each.name), quiet(each.reason))))),
]);
