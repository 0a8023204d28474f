// Builds elements. Every string becomes text, with whatever a browser would hide or act on spelled out.

const HIDDEN = /((?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/gu;
const spelled = (character) =>
  character.split("").map((unit) => "\\u" + unit.charCodeAt(0).toString(16).padStart(4, "0")).join("");

export const $ = (selector) => document.querySelector(selector);
/** JSON text means the same afterwards. */
export const escaped = (text) => text.replace(HIDDEN, spelled);

function nodes(children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) fragment.append(child);
    else if (child) {
      const parts = String(child).split(HIDDEN);
      if (parts.length > 2000) fragment.append(escaped(child));
      else fragment.append(...parts.map((part, index) => (index % 2 ? el("mark", {}, spelled(part)) : part)));
    }
  }
  return fragment;
}

export function el(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(nodes(children));
  return element;
}

/** Leaves equal content alone, and with it the reader's selection. */
export function fill(element, ...children) {
  const fresh = element.cloneNode();
  fresh.append(nodes(children));
  if (!fresh.isEqualNode(element)) element.replaceChildren(...fresh.childNodes);
}

/** Keeps one element for each key, so focus survives. `make` returns an element with an `update(item)` method. */
export function reconcile(parent, items, keyOf, make) {
  const keys = new Set(items.map(keyOf));
  for (const child of [...parent.children]) if (!keys.has(child.key)) child.remove();
  const known = new Map([...parent.children].map((child) => [child.key, child]));
  items.forEach((item, index) => {
    const child = known.get(keyOf(item)) ?? Object.assign(make(item), { key: keyOf(item) });
    child.update?.(item);
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

const TONES = {
  good: ["ok", "Approved", "Running", "Succeeded"],
  wait: ["pending", "Pending"],
  bad: ["error", "timeout", "unavailable", "Denied", "Failed", "Unknown"],
};
export const toneOf = (word) => Object.keys(TONES).find((tone) => TONES[tone].includes(word)) ?? "plain";
export const state = (word, tone = toneOf(word)) => el(`span.state.${tone}`, {}, word);
export const callerOf = ({ user, agent }) => [user, agent].filter(Boolean).join(" via ") || "unnamed caller";

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value);
  return el("dl", {}, known.map(([name, value]) => el("div", {}, el("dt", {}, name), el("dd", {}, value))));
}

/** Indented JSON text. It is never parsed here, which would round big integers. Lines not in `before` are marked. */
export function code(text, before) {
  const bare = (line) => line.replace(/,$/, "");
  const lines = text.split("\n"), old = before && new Set(before.split("\n").map(bare));
  if (lines.length > 2000) return el("pre", {}, text);
  return el("pre", {}, lines.map((line) => {
    const key = line.match(/^ *"(?:[^"\\]|\\.)*": /)?.[0] ?? "";
    return el(old && !old.has(bare(line)) ? "ins" : "div", {}, el("span.quiet", {}, key), line.slice(key.length));
  }));
}
