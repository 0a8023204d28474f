// The two shapes of view: a list with a search box, and one row's page. A view is an element with a `refresh()`.

import { go, here, path, pathOf, scope, withQuery } from "./address.js";
import { get, serial } from "./api.js";
import { el, fill, reconcile } from "./dom.js";
import { link, quiet } from "./parts.js";
import { session } from "./session.js";

/**
 * Keeps `show` supplied with the answer to `ask()`, which gives a path and a query. An answer to an earlier question is
 * dropped. While the server is away, what was shown stays, under the banner. After a refusal, `show` is given null.
 */
export function loader(ask, show, problem) {
  return serial(async () => {
    const asked = JSON.stringify(ask());
    let answer = null, failure;
    await get(...ask()).then((found) => (answer = found), (error) => (failure = error));
    if (asked !== JSON.stringify(ask())) return;
    fill(problem, failure?.message);
    if (!failure?.passing) show(answer);
  });
}

export const namespaceOf = (row) => !session.onlyNamespace && !scope && row.namespace;
export const problemLine = () => el("p.error", { role: "alert" });

export function pager(turn) {
  const range = el("span.quiet", {}), previous = el("button", {}, "Previous"), next = el("button", {}, "Next");
  const element = el("div.pager", { hidden: true }, range, previous, next);
  element.show = ({ start, size, found }) => {
    element.hidden = found <= size;
    fill(range, `${(start + 1).toLocaleString()} to ${Math.min(found, start + size).toLocaleString()} of ${found.toLocaleString()}`);
    Object.assign(previous, { disabled: !start, onclick: () => turn(start - size) });
    Object.assign(next, { disabled: start + size >= found, onclick: () => turn(start + size) });
  };
  return element;
}

/** `columns` maps each heading to what draws its cell. The filter and the page are kept in the address. */
export function listView({ title, intro, placeholder, columns, none, actions, flagged = true }) {
  const ask = (change) => go(withQuery(location.pathname, { ...here().query, start: 0, ...change }), { replace: true });
  const search = el("input", { type: "search", ariaLabel: `Search ${title.toLowerCase()}`, placeholder, oninput: () => ask({ q: search.value }) });
  const attention = el("input", { type: "checkbox", onchange: () => ask({ show: attention.checked && "attention" }) });
  const problem = problemLine(), rows = el("tbody", {}), empty = el("p.empty", {}, "Loading…"), buttons = el("div", {});
  const pages = pager((start) => { ask({ start }); view.scrollTop = 0; });
  const headings = el("thead", {}, el("tr", {}, Object.keys(columns).map((name) => el("th", {}, name))));
  const sheet = el("div.sheet", {}, el("table", {}, headings, rows), empty);
  const view = el("div.page", {}, el("div.heading", {}, el("div", {}, el("h1", {}, title), quiet(intro)), buttons),
    el("div.bar", {}, search, flagged && el("label", {}, attention, " Needs attention")), problem, sheet, pages);
  const load = loader(() => [path(here().section, scope), here().query], (page) => {
    sheet.hidden = !page;
    reconcile(rows, page?.rows ?? [], (row) => pathOf("", row), () => el("tr", {}),
      (row) => Object.values(columns).map((draw) => el("td", {}, draw(row))));
    fill(empty, page?.found === 0 && (search.value || attention.checked ? "Nothing matches." : none));
    fill(buttons, page && actions?.(page));
    pages.show(page ?? { start: 0, size: 0, found: 0 });
  }, problem);
  return Object.assign(view, {
    refresh: load,
    arrive({ query }) {
      if (search.value !== (query.q ?? "")) search.value = query.q ?? "";
      attention.checked = query.show === "attention";
    },
  });
}

export function rowView(place, listTitle, draw) {
  const problem = problemLine(), body = el("div.stack", {});
  const back = el("p.crumb", {}, link(path(place.section, scope), `← ${listTitle}`));
  const refresh = loader(() => [pathOf(place.section, place)], (row) => fill(body, row && draw(row)), problem);
  return Object.assign(el("div.page.narrow", {}, back, problem, body), { refresh });
}

/** The first cell of a list's row. */
export const named = (section, row, text = row.name) =>
  [el("a.name", { href: pathOf(section, row) }, text), row.clusterWide ? el("span.tag", {}, "cluster-wide") : namespaceOf(row) && el("span.tag", {}, row.namespace)];
