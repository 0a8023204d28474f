// Talks to `toolcrib ui`. The token leaves the address bar at once, and stays with this tab.

const given = () => location.hash.match(/^#token=([\w-]+)$/)?.[1];
if (given()) {
  sessionStorage.token = given();
  history.replaceState(null, "", "/");
}
addEventListener("hashchange", () => given() && location.reload());

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function request(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.token}`, "Content-Type": "application/json" };
  const response = await fetch(`/api/${path}`, { headers, ...options }).catch(() => {
    throw new Error("Cannot reach `toolcrib ui`. Is it still running?");
  });
  if (response.ok) return response;
  throw new Error((await response.json().catch(() => ({}))).error ?? `The server answered ${response.status}.`);
}

export const get = async (path, query) => (await request(`${path}?${new URLSearchParams(query)}`)).json();
export const post = async (path, body) => (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

/** Reads server-sent events for ever. EventSource cannot send the token as a header. */
export async function listen(onEvent, onTrouble) {
  for (; ; await pause(1000)) {
    try {
      const reader = (await request("events")).body.pipeThrough(new TextDecoderStream()).getReader();
      for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
        const events = (rest + chunk.value).split("\n\n");
        rest = events.pop();
        for (const event of events) onEvent(JSON.parse(event.slice("data: ".length)));
      }
      onTrouble("`toolcrib ui` has stopped.");
    } catch (error) {
      onTrouble(error.message);
    }
  }
}

/** Runs `work` one at a time, with a rest between, and once more if it was asked for meanwhile. */
export function paced(work, rest = 200) {
  let running = false, wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    for (running = true; wanted; await pause(rest)) {
      wanted = false;
      await work().catch(reportError);
    }
    running = false;
  };
}
