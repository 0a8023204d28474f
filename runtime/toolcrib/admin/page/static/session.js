// What the server last said of the viewer and of the cluster, and whether it still answers.

import { get, pause } from "./api.js";

export const session = { viewer: null, onlyNamespace: null, waiting: 0, stops: [], version: "", trouble: null };

/** Calls `onNews` after each change, and every few seconds without one. A tab that nobody looks at asks seldom. */
export async function follow(onNews) {
  for (;;) {
    try {
      Object.assign(session, await get("/session", { version: session.version }), { trouble: null });
    } catch (error) {
      Object.assign(session, { trouble: error, version: "" });
    }
    onNews();
    if (document.hidden) await Promise.race([pause(15_000), shown()]);
    else await pause(session.trouble ? 1000 : 100);
  }
}

let showing;
const shown = () => (showing ??= new Promise((resolve) =>
  document.addEventListener("visibilitychange", () => resolve((showing = undefined)), { once: true })));
