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
    else if (child || child === 0) {
      const parts = String(child).split(HIDDEN);
      if (parts.length > 2000) fragment.append(escaped(String(child)));
      else fragment.append(...parts.map((part, index) => (index % 2 ? el("mark", {}, spelled(part)) : part)));
    }
  }
  return fragment;
}

export function el(name, properties, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length) element.classList.add(...classes);
  element.append(nodes(children));
  return element;
}

/** Changes only what differs, so that a refresh keeps the reader's focus, selection and open details. */
function patch(element, wanted) {
  const present = [...element.childNodes];
  wanted.forEach((fresh, index) => {
    const old = present[index];
    if (fresh instanceof HTMLDetailsElement && old instanceof HTMLDetailsElement) fresh.open = old.open;
    if (fresh.ariaPressed && old?.ariaPressed) old.ariaPressed = fresh.ariaPressed;
    if (fresh.ariaDisabled && old?.ariaDisabled) old.ariaDisabled = fresh.ariaDisabled;
    if (!old) element.append(fresh);
    else if (!old.cloneNode().isEqualNode(fresh.cloneNode())) old.replaceWith(fresh);
    else if (old instanceof Element) patch(Object.assign(old, { onclick: fresh.onclick }), [...fresh.childNodes]);
  });
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/** Gives an element this content. Its nodes may be copied and not used, so pass none that you keep hold of. */
export const fill = (element, ...children) => patch(element, [...nodes(children).childNodes]);

/** Keeps one element for each key, so that focus follows a row when others come and go. */
export function reconcile(parent, items, keyOf, make, draw) {
  const keys = new Set(items.map(keyOf));
  for (const child of [...parent.children]) if (!keys.has(child.key)) child.remove();
  const known = new Map([...parent.children].map((child) => [child.key, child]));
  items.forEach((item, index) => {
    const child = known.get(keyOf(item)) ?? Object.assign(make(item), { key: keyOf(item) });
    fill(child, draw(item));
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}
