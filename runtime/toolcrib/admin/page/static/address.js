// Addresses, which are /SECTION[/NAMESPACE[/NAME]], and moving between them without loading the page again.

/** The namespace that lists are limited to, if any. Opening one row does not change it. */
export let scope = "";
/** The filter of the list that is shown, or that the open row came from. */
export let listQuery = {};
let onArrival;

export const path = (...parts) => `/${parts.filter(Boolean).map(encodeURIComponent).join("/")}`;
export const pathOf = (section, { namespace, name }) => path(section, namespace, name);

export function withQuery(to, query) {
  const text = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return text ? `${to}?${text}` : to;
}

export function here() {
  const [section, namespace = "", name = ""] = location.pathname.slice(1).split("/").map(decodeURIComponent);
  return { section: section || "approvals", namespace, name, query: Object.fromEntries(new URLSearchParams(location.search)) };
}

function arrive() {
  const place = here();
  // A row's address says nothing of the list that it was opened from, so the history entry keeps that for Back and Reload.
  ({ scope, listQuery } = place.name ? (history.state ?? { scope, listQuery }) : { scope: place.namespace, listQuery: place.query });
  history.replaceState({ scope, listQuery }, "");
  onArrival(place);
}

/** With `replace`, Back does not return to the present address. */
export function go(to, { replace = false } = {}) {
  if (to.split(/[/?]/)[1] !== here().section) listQuery = {};
  history[replace || to === location.pathname + location.search ? "replaceState" : "pushState"](null, "", to);
  arrive();
}

export function navigate(listener) {
  onArrival = listener;
  addEventListener("popstate", arrive);
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    if (!link || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.getAttribute("href"));
  });
  arrive();
}
