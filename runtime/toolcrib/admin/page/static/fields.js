// Arguments as labelled fields, and the form that edits them. Each value is JSON text, and only strings are ever parsed
// for their value here, since parsing would round big integers.

import { el, escaped, fill } from "./dom.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$/;
const special = (text) => el("i.quiet", {}, text);
const labelOf = ({ label, declared, name }) => (declared ? el("span", { title: name ?? "" }, label) : el("code.exact", {}, label));

function valueOf({ kind, json, fields }) {
  if (fields) return fieldList(fields);
  if (kind === "string") return json === '""' ? special("empty") : el("span.exact", {}, JSON.parse(json));
  if (kind === "boolean") return special(json === "true" ? "Yes" : "No");
  if (kind === "null") return special("none");
  return kind === "number" ? el("span.number", {}, json) : el("pre", {}, json);
}

/** With `before`, the fields that differ from it are marked, and those that it alone has are shown as removed. */
export function fieldList(fields, { before, sensitive = [] } = {}) {
  const old = new Map(before?.map((field) => [field.name, field])), names = new Set(fields.map((field) => field.name));
  const removed = [...old.values()].filter((field) => !names.has(field.name)).map((field) => ({ ...field, removed: true }));
  return el("dl.fields", {}, [...fields, ...removed].map((field) => {
    const was = old.get(field.name), changed = before && (field.removed || was?.json !== field.json);
    const value = field.removed ? special("removed") : sensitive.includes(field.name) ? special("hidden, since it is sensitive") : valueOf(field);
    return el(changed ? "div.changed" : "div", {}, el("dt", {}, labelOf(field), field.description && el("small", {}, field.description)),
      el("dd", {}, value, changed && el("div.was.quiet", {}, was ? ["Edited. It was ", valueOf(was)] : "Added in the edit")));
  }));
}

export function argumentsOf(shown, { before, sensitive } = {}) {
  if (!shown.fields) return el("pre", {}, shown.json);
  if (!shown.fields.length && !before?.fields?.length) return el("p.quiet", {}, "It has no arguments.");
  return fieldList(shown.fields, { before: before?.fields, sensitive });
}

/** The input for one field, and `read()`, which gives its JSON text, or nothing to leave the field out. */
function control({ json, kind, kinds, options, label }) {
  const usable = kinds.filter((each) => each !== "null");
  if (!kind || kind === "null") kind = usable.length === 1 ? usable[0] : "any";
  const text = json?.startsWith('"') ? JSON.parse(json) : "";
  const refuse = (why) => { throw new Error(`${label}: ${why}`); };
  let input, read;
  if (options?.length || kind === "boolean") {
    const choices = new Set([json ?? "", ...(options?.length ? options : ["true", "false"])]);
    const word = (choice) => (choice.startsWith('"') ? JSON.parse(choice) : ({ true: "Yes", false: "No", null: "none" }[choice] ?? choice));
    input = el("select", {}, [...choices].map((value) => el("option", { value }, escaped(word(value)))));
    read = () => input.value;
  } else if (kind === "number") {
    input = el("input", { inputMode: "decimal", value: json === "null" ? "" : (json ?? "") });
    read = () => (NUMBER.test(input.value.trim()) || !input.value.trim() ? input.value.trim() : refuse("write a number, such as 25 or 19.99."));
  } else if (kind === "string" && escaped(text) === text) { // An input would hide the characters that `escaped` spells out.
    input = text.length > 60 || text.includes("\n") ? el("textarea", { value: text, rows: 3 }) : el("input", { value: text });
    read = () => JSON.stringify(input.value);
  } else {
    input = el("textarea.json", { value: escaped(json ?? ""), rows: Math.min(8, (json ?? "").split("\n").length + 1), spellcheck: false });
    read = () => {
      try {
        if (input.value.trim()) JSON.parse(input.value);
      } catch {
        refuse("this field is JSON, and is not valid.");
      }
      return input.value.trim();
    };
  }
  const first = input.value;
  return { input, read: () => (input.value === first ? json : read()) }; // What nobody touched stays exactly as it was.
}

/** An editor whose `text()` gives all the arguments as JSON text, or throws an Error that names the field at fault. */
export function editor(shown, sensitive) {
  const controls = [...(shown.fields ?? []), ...shown.absent].filter((field) => !sensitive.includes(field.name))
    .map((field) => ({ field, ...control(field) }));
  const form = el("div.form", { hidden: !shown.fields }, controls.map(({ field, input }) =>
    el("label", {}, el("span", {}, labelOf(field), input.matches(".json") && el("small", {}, "As JSON")), input)));
  const json = el("textarea.json", { hidden: Boolean(shown.fields), value: escaped(shown.json), rows: 12, spellcheck: false, ariaLabel: "Edited arguments" });
  const problem = el("p.error", { role: "alert" });
  function text() {
    if (form.hidden) return json.value;
    const pairs = controls.map(({ field, read }) => [JSON.stringify(field.name), read()]).filter(([, value]) => value);
    return `{\n${pairs.map(([name, value]) => `  ${name}: ${value.replaceAll("\n", "\n  ")}`).join(",\n")}\n}`;
  }
  function onclick() {
    try {
      json.value = escaped(text());
      fill(problem);
    } catch (error) {
      return fill(problem, error.message);
    }
    form.hidden = asJson.hidden = true;
    json.hidden = false;
    json.focus();
  }
  const asJson = el("button.small", { hidden: !shown.fields, onclick }, "Edit as JSON");
  const locked = sensitive.length > 0 && el("p.quiet", {}, `Sensitive, and not editable: ${sensitive.join(", ")}`);
  const focus = () => (form.hidden ? json : (controls[0]?.input ?? asJson)).focus();
  return Object.assign(el("div.editor", {}, form, json, locked, problem, asJson), { text, focus });
}
