// A person's connections: the page that a gateway's link opens, the return from the provider, and the list.

import { path, pathOf } from "./address.js";
import { get, post } from "./api.js";
import { $, el, fill } from "./dom.js";
import { confirm, facts, link, notice, quiet, when } from "./parts.js";
import { listView, namespaceOf, problemLine } from "./views.js";

function revokeButton(row) {
  const whose = row.own ? "your" : `${row.user}'s`;
  const act = async () => {
    const { providerNotTold } = await post(pathOf("connections", row), {});
    if (providerNotTold) {
      $("main .heading").after(notice("wait", "Revoked here, but the provider was not told.", providerNotTold, " Remove the access there too."));
    }
  };
  const onclick = () => confirm({ title: `Revoke ${whose} connection to ${row.origin}?`, action: "Revoke", danger: true, act,
    text: "Agents can no longer use it. The next call that needs it gives a new link." });
  return el("button.danger", { ariaLabel: `Revoke ${whose} connection to ${row.origin}`, onclick }, "Revoke");
}

export const connectionsView = () => listView({
  title: "Connections",
  intro: "The accounts that agents may use on a person's behalf.",
  placeholder: "Search people and addresses",
  none: "There are no connections. An agent gives you a link when it needs one.",
  flagged: false,
  columns: {
    Service: (row) => [el("b", {}, row.origin), namespaceOf(row) && el("span.tag", {}, row.namespace), quiet(row.scopes?.join(" "))],
    Person: (row) => [row.user, row.tenant && el("span.tag", {}, row.tenant)],
    Since: (row) => when(row.since),
    Access: (row) => row.mayRevoke && revokeButton(row),
  },
});

/** A page that asks the server once, and shows what `draw` makes of the answer. */
function once(answer, draw) {
  const problem = problemLine(), body = el("div.stack", {});
  const report = (error) => fill(problem, error.message);
  answer.then((found) => body.append(...draw(found, report)), report);
  return Object.assign(el("div.page.narrow", {}, el("h1", {}, "Connect an account"), problem, body), { refresh() {} });
}

export function connectView(place) {
  const at = pathOf("connect", place);
  return once(get(at, place.query), ({ tool, origin, provider, scopes }, report) => [
    el("div.card.stack", {},
      el("p", {}, "Agents will be able to act as you at ", el("b", {}, origin), ", until you revoke this under Connections."),
      facts({ "Asked for by": tool, Namespace: place.namespace, "You sign in at": new URL(provider).origin, Access: scopes.join(" ") }),
      el("div.actions", {}, el("button.primary", {
        onclick: () => post(at, place.query).then((answer) => location.assign(answer.location), report),
      }, "Continue"))),
  ]);
}

export function connectedView({ namespace, query: { code, state } }) {
  const answer = code ? post(path("connected", namespace), { code, state })
    : Promise.reject(new Error("The provider did not grant access, so nothing was connected."));
  // The code is spent, so it leaves the address bar. Reloading then shows the list.
  answer.then(() => history.replaceState(history.state, "", path("connections")), () => {});
  return once(answer, ({ origin }) => [
    notice("good", `Your account at ${origin} is connected.`, "You can close this page, and go back to your agent."),
    el("p", {}, link(path("connections"), "Your connections")),
  ]);
}
