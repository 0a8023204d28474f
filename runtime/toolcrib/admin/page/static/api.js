// Talks to the server. A launch's token leaves the address bar at once. It is kept for every tab of this origin, port
// included, so that a link to a call opens in a new tab. A server that signs people in has no token, and uses cookies.

const given = () => location.hash.match(/^#token=([\w-]+)$/)?.[1];
if (given()) {
  localStorage.token = given();
  history.replaceState(null, "", location.pathname + location.search);
}
addEventListener("hashchange", () => given() && location.reload());

const PATIENCE = 20_000;
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Only the first navigation counts. The page goes on asking meanwhile, and each refusal would begin another sign-in.
let leaving = false;
function leave(address) {
  if (!leaving) location.assign(address);
  leaving = true;
}
addEventListener("pageshow", () => { leaving = false; });

/** Throws an Error with the answer's `status`. It is `passing` if the server, or the one behind it, is away. */
export async function request(path, body) {
  const headers = { "Content-Type": "application/json" };
  if (localStorage.token) headers.Authorization = `Bearer ${localStorage.token}`;
  const sent = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE), ...sent }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (response?.ok && answer) return answer;
  if (answer?.signIn) {
    const signIn = new URL(answer.signIn, location);
    signIn.searchParams.set("next", location.pathname + location.search);
    leave(signIn);
  }
  const message = answer?.error ?? (response ? `The server answered ${response.status}.` : "Toolcrib is not answering.");
  throw Object.assign(new Error(message), { status: response?.status, passing: !response || response.status > 500 });
}

/** A refusal may arrive before the answer does. Acting on it would sign the person straight back in. */
export async function signOut(path) {
  leaving = true;
  const answer = await request(path, {}).finally(() => { leaving = false; });
  leave(answer.location);
}

export const get = (path, query = {}) => request(`/api${path}?${new URLSearchParams(query)}`);
export const post = (path, body) => request(`/api${path}`, body);

/** Runs `work` one at a time, and once more if it was asked for meanwhile. */
export function serial(work) {
  let running = false, wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    for (running = true; wanted; ) {
      wanted = false;
      await work().catch(reportError);
    }
    running = false;
  };
}
