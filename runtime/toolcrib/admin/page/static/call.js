// One call, and the buttons that decide it. A panel belongs to one uid for life. All that can change while it is
// open is either of a fixed size or is added below the last button.

import { get, paced, post } from "./api.js";
import { code, el, escaped, facts, fill, state } from "./dom.js";

const ARMING = 500;

export function timeLeft({ expiresAt }) {
  const seconds = Math.max(0, Math.floor((Date.parse(expiresAt) - Date.now()) / 1000));
  if (seconds >= 3600) return `${Math.floor(seconds / 3600)}h ${Math.floor(seconds / 60) % 60}m`;
  return `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`;
}

// A button that cannot be used keeps its place in the Tab order. If it were `disabled`, Tab would skip it, and the same
// keys would reach a different button from one moment to the next.
const button = (name, act, label) => el(name, { onclick() { if (this.ariaDisabled !== "true") act(); } }, label);
const allow = (it, allowed) => { it.ariaDisabled = String(!allowed); };

export function open(summary, user, back) {
  const seen = { name: summary.name, uid: summary.uid };
  let call, busy = false, armed = false, arming;
  const standing = el("p.standing.clip", { role: "status" }), clock = el("span.clock", {});
  const body = el("div", {}), edits = el("div", {}), decisions = el("div", {});
  const note = el("p.note.quiet", {}), problem = el("p.error", { role: "alert" });
  const editor = el("textarea", { hidden: true, spellcheck: false, ariaLabel: "Edited arguments" });
  const reason = el("input", { maxLength: 1024, ariaLabel: "Reason", placeholder: "Reason (optional)" });
  const approve = button("button.primary", () => decide("Approve", editor.hidden ? null : editor.value));
  const edit = button("button", toggleEditor);
  const deny = button("button.danger", () => decide("Deny"), "Deny");
  const actions = el("div.actions", {}, reason, approve, edit, deny);
  const panel = el("article", { tabIndex: -1, ariaLabel: "The call" },
    el("button.back", { onclick: back }, "← All calls"),
    el("div.title", {}, el("h2", {}, summary.tool), clock),
    standing, body, editor, actions, note, edits, problem, decisions);

  function toggleEditor() {
    editor.hidden = !editor.hidden;
    draft();
    if (!editor.hidden) editor.focus();
    panel.arm();
  }

  function draft() {
    if (!call || editor.hidden) return;
    editor.value ||= escaped(call.arguments);
    editor.rows = Math.min(16, editor.value.split("\n").length + 1);
  }

  async function decide(verdict, edited) {
    busy = true;
    panel.focus({ preventScroll: true });
    controls();
    try {
      const decided = await post("decide", { ...seen, verdict, reason: reason.value, arguments: edited });
      fill(problem);
      show(decided);
    } catch (error) {
      fill(problem, error.message);
      problem.scrollIntoView({ block: "nearest" });
    }
    busy = false;
    controls();
  }

  function controls() {
    const decided = call?.decisions.some((each) => each.user === user);
    const own = [call?.requester, summary.caller.user].includes(user);
    const closed = !summary.open || decided;
    const ready = call && armed && !closed && !busy; // Nothing is decided before its arguments are on the screen.
    reason.readOnly = Boolean(closed);
    editor.readOnly = Boolean(closed || !call);
    allow(edit, !closed && !own);
    allow(deny, ready);
    allow(approve, ready && !own);
    for (const offer of edits.children) allow(offer.join, ready && !own && offer.armed);
    fill(approve, editor.hidden ? "Approve" : "Approve edit");
    fill(edit, editor.hidden ? "Edit" : "Cancel edit");
    fill(standing, state(summary.phase), " ", el("span.quiet", {}, summary.message));
    fill(note, call && (decided ? "Your decision is recorded." : closed ? "It is too late to decide."
      : own ? "You can deny your own call, but not approve it." : "A decision is final."));
    panel.tick();
  }

  function offer(text) {
    const join = button("button", () => decide("Approve", text), "Approve this edit");
    const title = el("h3.clip", {}), section = el("section", {}, title, code(text, call.arguments), join);
    setTimeout(() => { section.armed = true; controls(); }, ARMING);
    return edits.appendChild(Object.assign(section, { text, join, heading: title }));
  }

  function show(fresh) {
    if (fresh.decisions.length < call?.decisions.length) return; // An answer that was overtaken.
    if (!call) {
      const { user, agent, tenant, session } = fresh.caller;
      fill(body, el("p.why", {}, fresh.why),
        facts({ User: user, Agent: agent, Tenant: tenant, Session: session, Revision: fresh.revision,
          Requester: fresh.requester, Approval: fresh.name }),
        el("h3", {}, "Arguments"), code(fresh.arguments),
        fresh.sensitive.length > 0 && el("p.quiet", {}, `Masked, and not editable: ${fresh.sensitive.join(", ")}`));
      call = fresh;
      draft();
      panel.arm();
    }
    call = fresh;
    if (summary.open) summary = fresh;
    for (const { arguments: text, by } of call.edits) {
      const section = [...edits.children].find((each) => each.text === text) ?? offer(text);
      fill(section.heading, `Edit approved by ${by.join(", ")}`);
    }
    fill(decisions, call.decisions.length > 0 && el("h3", {}, "Decisions"), call.decisions.map((each) =>
      el("p", {}, state(each.verdict === "Deny" ? "Denied" : "Approved"), " by ", el("b", {}, each.user),
        each.reason && el("span.quiet", {}, ` ${each.reason}`))));
    controls();
  }

  const load = paced(() => get("approval", seen).then(show, (error) => summary.open && fill(problem, error.message)));
  return Object.assign(panel, {
    refresh(fresh) {
      summary = fresh;
      controls();
      load();
    },
    /** Buttons that have just appeared ignore the second half of a double click. */
    arm() {
      armed = false;
      clearTimeout(arming);
      arming = setTimeout(() => { armed = true; controls(); }, ARMING);
      controls();
    },
    tick: () => fill(clock, summary.open && `${timeLeft(summary)} left`),
  });
}
