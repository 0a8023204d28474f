// One call, and the buttons that decide it. A panel belongs to one uid for life. The buttons are in a footer of their
// own, so nothing that arrives while the call is open can move them.

import { path, pathOf, withQuery } from "./address.js";
import { get, post, serial } from "./api.js";
import { el, fill, reconcile } from "./dom.js";
import { argumentsOf, editor, fieldList } from "./fields.js";
import { badge, callerOf, confirm, facts, link, notice, outcome, quiet, section, timeLeft, when } from "./parts.js";
import { session } from "./session.js";

const ARMING = 500;

// A button that cannot be used keeps its place in the Tab order. If it were `disabled`, Tab would skip it, and the same
// keys would reach a different button from one moment to the next.
const button = (name, act, label) => el(name, { ariaDisabled: "true", onclick() { if (this.ariaDisabled !== "true") act(); } }, label);
const allow = (it, allowed) => { it.ariaDisabled = String(!allowed); };

function whyNot({ may: { obstacle, message }, tool, decisions }) {
  if (decisions.some((each) => each.user === session.viewer?.name)) return "Your decision is recorded.";
  return obstacle && ({
    no_right: `You can read this call, but you are not an approver for ${tool}.`,
    ended: "It is too late to decide.",
    own_call: "You can deny your own call, but not approve it.",
  }[obstacle] ?? `${message[0].toUpperCase()}${message.slice(1)}.`);
}

function heading(call) {
  const votes = [call.original, ...call.edits].filter((vote) => vote.approvers.length);
  const status = call.stopped || call.phase === "Succeeded" ? "" : call.message;
  return [
    el("div.heading", {}, el("h2.title", {}, call.tool), el("span.clock", {}, call.open ? timeLeft(call.expiresAt) : call.finishedAt && when(call.finishedAt))),
    el("p.standing", {}, outcome(call), call.edited && badge("Edited", "info"), el("span.quiet", {}, status)),
    call.description && quiet(call.description),
    call.stopped && notice("bad", "An emergency stop covers this tool.", "A call that it denies will not run, even if it is approved."),
    call.phase === "Pending" && votes.length > 1 && notice("wait", "The approvers do not agree on the arguments.",
      `It runs only if ${call.required} people approve the same ones. `,
      votes.map((vote) => `${vote.approvers.join(", ")} approved ${vote.edited ? "an edit" : "it as it was asked"}. `)),
    notice("info", `Asked by ${callerOf(call.caller)}`, call.why),
  ];
}

const decisionsOf = ({ decisions, edits }) => decisions.length > 0 && section("Decisions", el("ul.plain", {}, decisions.map((each) =>
  el("li", {}, each.verdict === "Deny" ? badge("Denied", "bad") : badge("Approved", "good"), " by ", el("b", {}, each.user),
    each.groups?.length > 0 && ` of ${each.groups.join(", ")}`,
    edits.some((edit) => edit.approvers.includes(each.user)) && ", with an edit",
    each.vouchedBy && el("span.quiet", {}, ` (vouched for by ${each.vouchedBy})`), each.reason && quiet(each.reason)))));

function detailsOf(call) {
  const { user, agent, tenant, session: conversation } = call.caller;
  return section("Details", facts({
    User: user, Agent: agent, Tenant: tenant, Session: conversation, Asked: when(call.askedAt), Namespace: call.namespace,
    Tool: link(path("tools", call.namespace, call.resource), call.resource), Revision: call.revision, Requester: call.requester,
    Approval: call.name, Needs: call.needs.join(", and "),
  }), el("details", {}, el("summary", {}, "The arguments as they were asked, in JSON"), el("pre", {}, call.original.json)));
}

/** `uid` is that of the row that was chosen. An address has none, and then the call that is found first is the one. */
export function callPanel(place, uid, { back, next }) {
  let call, draft, editing = false, busy = false, gone = false, armed = false, readThrough = false, arming;
  const top = el("div.stack", {}), shown = el("div.stack", {}), draftPlace = el("div", {}), end = el("div", {});
  const offers = el("div.stack", {}), rest = el("div.stack", {}), lost = el("div", { role: "alert" });
  const note = el("p.note", { role: "status" }), problem = el("p.error", { role: "alert" });
  const reason = el("input", { maxLength: 1024, ariaLabel: "Reason", placeholder: "Reason (optional)" });
  const approve = button("button.primary", () => decide("Approve", () => (editing ? draft.text() : null)), "Approve");
  const edit = button("button", toggleEditor, "Edit");
  const deny = button("button.danger", () => decide("Deny"), "Deny");
  const actions = el("div.actions", {}, reason, approve, edit, deny);
  const onward = el("button", { onclick: next }, "Next call");
  const body = el("div.body", { tabIndex: 0, role: "region", ariaLabel: "What is asked", onscroll: controls },
    el("div.stack", {}, el("p.crumb.back", {}, el("button.link", { onclick: back }, "← All calls")),
      lost, top, el("div", {}, shown, draftPlace, end), offers, rest));
  const footer = el("div.footer", { tabIndex: -1 }, problem, el("div.line", {}, note, onward), actions);
  const panel = el("article", { ariaLabel: "The call" }, body, footer);

  function toggleEditor() {
    editing = !editing;
    draft ??= draftPlace.appendChild(editor(call.original, call.sensitive));
    draw();
    if (editing) draft.focus();
    panel.arm();
  }

  async function send(decision) {
    busy = true;
    controls();
    try {
      const decided = await post(pathOf("approvals", place), { uid, reason: reason.value, ...decision });
      fill(problem);
      show(decided);
    } finally {
      busy = false;
      controls();
    }
  }

  async function decide(verdict, edited = () => null) {
    let decision;
    panel.focus();
    try {
      await send((decision = { verdict, arguments: edited() }));
    } catch (error) {
      if (error.status !== 409) return fill(problem, error.message);
      confirm({ title: "This would split the approvals", text: error.message, action: "Approve anyway",
        act: () => send({ ...decision, split: true }) });
    }
  }

  function controls() {
    const may = (!gone && call?.may) || {};
    // The buttons are always in view, so a long argument could push another out of sight.
    readThrough ||= Boolean(call && body.offsetParent) && end.getBoundingClientRect().top <= body.getBoundingClientRect().bottom + 1;
    const ready = armed && !busy && !session.trouble;
    actions.hidden = gone || Boolean(call && !may.deny);
    onward.hidden = !actions.hidden;
    allow(approve, ready && may.approve && readThrough);
    allow(edit, may.approve);
    allow(deny, ready && may.deny);
    for (const join of offers.querySelectorAll("button")) allow(join, ready && may.approve);
    fill(approve, editing ? "Approve edit" : "Approve");
    fill(edit, editing ? "Cancel edit" : "Edit");
    const editors = call?.edits.flatMap((each) => each.approvers) ?? [];
    fill(note, call && !gone && (whyNot(call) || (!readThrough ? "Scroll to the end of the arguments to approve."
      : editors.length ? el("b", {}, `${editors.join(", ")} approved an edit, not the call as it was asked.`) : "A decision is final.")));
  }

  function draw() {
    const carried = call.edits.find((each) => each.carried), { sensitive } = call;
    editing &&= call.may.approve;
    draftPlace.hidden = !editing;
    fill(top, heading(call));
    fill(shown, call.facts.length > 0 && section("Facts from the policy", fieldList(call.facts)),
      section(editing ? "Edit the arguments" : carried ? "Arguments, as edited" : "Arguments",
        !editing && argumentsOf(carried ?? call.original, { before: carried && call.original, sensitive })));
    // An edit keeps the place where it first appeared, so that a click cannot land on another.
    const order = [...offers.children].map((each) => each.key), rank = (each) => (order.indexOf(each.json) + 1) || order.length + 1;
    reconcile(offers, call.edits.filter((each) => !each.carried).sort((a, b) => rank(a) - rank(b)), (each) => each.json,
      () => el("section", {}), (each) => [
        el("h2", {}, `Edit by ${each.approvers.join(", ")}`), argumentsOf(each, { before: call.original, sensitive }),
        call.may.approve && button("button", () => decide("Approve", () => each.json), "Approve this edit"),
      ]);
    fill(rest, decisionsOf(call), detailsOf(call));
    controls();
  }

  function show(fresh) {
    uid ??= fresh.uid;
    if (fresh.uid !== uid) return lose(new Error("The call that you opened is gone, and its name now belongs to another. Reload to see that one."));
    if (fresh.decisions.length < call?.decisions.length) return; // An answer that was overtaken.
    const news = fresh.decisions.length !== call?.decisions.length || fresh.stopped !== call.stopped;
    [call, gone] = [fresh, false];
    fill(lost);
    draw();
    if (news) panel.arm();
  }

  function lose(error) {
    gone = !error.passing;
    const audit = withQuery(path("calls", place.namespace), { approval: place.name });
    fill(lost, (gone || !call) && el("p.error", {}, error.message, error.status === 404 && [" ", link(audit, "Look for it under Calls.")]));
    if (gone) {
      call = undefined;
      draftPlace.hidden = true;
      for (const part of [top, shown, offers, rest]) fill(part);
    }
    controls();
  }

  return Object.assign(panel, {
    controls,
    refresh: serial(() => get(pathOf("approvals", place)).then(show, lose)),
    hasDraft: () => Boolean(call?.may.deny && (editing || reason.value)),
    isFor: (wanted) => !wanted || wanted === uid,
    /** The next Tab reaches Reason, whatever the call holds. */
    focus: () => footer.focus({ preventScroll: true }),
    /** Buttons that have just appeared ignore the second half of a double click. */
    arm() {
      armed = false;
      clearTimeout(arming);
      arming = setTimeout(() => { armed = true; controls(); }, ARMING);
      controls();
    },
  });
}
