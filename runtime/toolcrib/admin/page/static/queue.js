// The calls that wait, and those that have ended, beside the one that is open. Only the reader changes which that is.

import { go, listQuery, path, pathOf, scope, withQuery } from "./address.js";
import { callPanel } from "./call.js";
import { el, fill, reconcile } from "./dom.js";
import { badge, callerOf, outcome, preview, timeLeft, when } from "./parts.js";
import { loader, namespaceOf, pager, problemLine } from "./views.js";

const SHELVES = {
  mine: ["For me", "Nothing is waiting for you. New calls appear here as they come."],
  others: ["For others", "Nothing is waiting for anyone else."],
  history: ["History", "No call has been decided lately. Older ones are under Calls."],
};
const wide = matchMedia("(min-width: 861px)");
const drafts = new Map(); // Panels with something typed in them, by address. They outlast a look at another call.

function rowOf(call) {
  const waiting = call.phase === "Pending", namespace = namespaceOf(call);
  const votes = waiting && (call.by === "Caller" ? "For the caller" : call.required > 1 && `${call.approvals} of ${call.required}`);
  return [
    el("span.line", {}, el("b.clip", {}, call.tool), votes && badge(votes), call.edited && badge("Edited", "info"),
      waiting ? el("span.clock", {}, timeLeft(call.expiresAt)) : outcome(call)),
    el("span.clip", {}, preview(call.preview)),
    el("span.line.quiet", {}, el("span.clip", {}, callerOf(call.caller), namespace && ` · ${namespace}`),
      call.finishedAt && el("span.clock", {}, when(call.finishedAt))),
  ];
}

export function approvalsView() {
  let query = {}, rows = [], panel, opened, position = 0, chosenUid, first = true;
  const listAddress = (change) => withQuery(path("approvals", scope), { ...query, ...change });
  // A new filter closes the open call, or its buttons would seem to belong to one of the rows that are left.
  const ask = (change) => go(listAddress({ start: 0, ...change }), { replace: true });
  const search = el("input", { type: "search", ariaLabel: "Filter approvals", placeholder: "Filter by tool, person or any value",
    oninput: () => ask({ q: search.value }) });
  const tabs = el("div.tabs", { role: "group", ariaLabel: "Lists" }), list = el("div.rows", {}), empty = el("p.empty", {}, "Loading…");
  const problem = problemLine(), pages = pager((start) => { ask({ start }); list.scrollTop = 0; }), reading = el("div.reading", {});
  const view = el("div.approvals", {}, el("h1.unseen", {}, "Approvals"),
    el("div.queue", {}, tabs, el("div.bar", {}, search), problem, list, empty, pages), reading);

  function open(call, { replace }) {
    chosenUid = call.uid;
    go(pathOf("approvals", call), { replace });
  }

  /** A call that was decided has left the list, and the one after it has taken its position. */
  function step(by) {
    const index = rows.findIndex((call) => pathOf("approvals", call) === opened);
    const call = rows[index >= 0 ? index + by : !opened ? 0 : by > 0 ? Math.min(position, rows.length - 1) : position - 1];
    if (call) open(call, { replace: Boolean(opened) });
    return call;
  }

  const current = () => list.querySelector("[aria-current]");
  function back() {
    if (!wide.matches) go(listAddress(), { replace: true });
    (current() ?? list.children[position] ?? search).focus();
  }

  function mark() {
    const links = [...list.children], index = links.findIndex((each) => each.getAttribute("href") === opened);
    if (index >= 0) position = index;
    links.forEach((each, at) => Object.assign(each, { ariaCurrent: at === index ? "true" : null, tabIndex: at === Math.max(index, 0) ? 0 : -1 }));
    if (!panel) fill(reading, rows.length > 0 && el("p.empty", {}, "Choose a call to review it."));
  }

  const makeRow = (call) => el("a.row", { href: pathOf("approvals", call), onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(call, { replace: false });
    panel.focus();
  } });

  const load = loader(() => [path("approvals", scope), query], (page) => {
    const shelf = query.show in SHELVES ? query.show : "mine";
    rows = page?.rows ?? [];
    fill(tabs, page && Object.entries(SHELVES).map(([show, [label]]) =>
      el("button", { ariaPressed: String(show === shelf), onclick: () => ask({ show }) }, label, " ", el("span.count", {}, page.counts[show].toLocaleString()))));
    reconcile(list, rows, (call) => call.uid, makeRow, rowOf);
    const elsewhere = page && Object.keys(SHELVES).filter((name) => page.counts[name]).map((name) => SHELVES[name][0]);
    fill(empty, page?.found === 0 && (!query.q ? SHELVES[shelf][1] : elsewhere.length ? `None here. Look under ${elsewhere.join(" or ")}.` : "No call matches."));
    pages.show(page ?? { start: 0, size: 0, found: 0 });
    if (first && wide.matches && !opened && !query.q && rows.length) open(rows[0], { replace: true });
    first = false;
    mark();
  }, problem);

  function show(place) {
    const address = place.name ? pathOf("approvals", place) : undefined;
    if (address !== opened || !panel?.isFor(chosenUid)) {
      if (panel?.hasDraft()) drafts.set(opened, panel);
      const kept = drafts.get(address);
      drafts.delete(address);
      panel = address && (kept?.isFor(chosenUid) ? kept : callPanel(place, chosenUid, { back, next: () => (step(1) ? panel.focus() : go(listAddress())) }));
      reading.replaceChildren(...(panel ? [panel] : []));
    }
    [opened, chosenUid] = [address, undefined];
    view.classList.toggle("open", Boolean(panel));
    panel?.arm();
    mark();
  }

  return Object.assign(view, {
    refresh: () => Promise.all([load(), panel?.refresh()]),
    onSession: () => panel?.controls(),
    arrive(place) {
      query = listQuery;
      if (search.value !== (query.q ?? "")) search.value = query.q ?? "";
      show(place);
    },
    key(event, typing) {
      if (event.key === "Escape" && event.target !== search) return back();
      const arrows = !event.target.closest(".body") && { ArrowDown: 1, ArrowUp: -1 }; // There they scroll the call.
      const by = { j: 1, k: -1, ...arrows }[event.key];
      if (!by || typing) return;
      event.preventDefault();
      if (step(by)) (wide.matches ? current() : panel).focus();
    },
  });
}
