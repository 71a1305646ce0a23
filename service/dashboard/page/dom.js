// Making elements, and bringing the page into line with them. Names are only ever put in as text nodes.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

// Children may be nested in arrays, and those that are false, null or empty are left out.
const present = (children) => children.flat(Infinity).filter(Boolean);

export const make = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const shape = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const dim = (...children) => make("span", { class: "dim" }, children);
export const alarm = (...children) => make("span", { class: "alarm" }, children);
export const paragraph = (...children) => make("p", {}, children);

// main.js does what `action` says with `target`.
export const link = (action, target, text = target) =>
  make("button", { class: "link", "data-action": action, "data-target": target, "data-key": `${action} ${target}` }, text);

// `parts` are [start, end, class], in shares of the width.
export const bar = (...parts) =>
  shape("svg", { class: "bar" }, parts.map((part) => part && stretch(...part)));

const stretch = (start, end, look = "") =>
  shape("rect", { class: look, x: `${100 * start}%`, width: `${100 * Math.max(end - start, 0)}%`, height: "100%" });

// An element is known by its data-key, or else by its tag; and by how many such come before it.
function keyed(nodes) {
  const seen = new Map();
  return new Map(nodes.map((node) => {
    const key = `${node.nodeName} ${node.dataset?.key ?? ""}`;
    seen.set(key, (seen.get(key) ?? 0) + 1);
    return [`${seen.get(key)} ${key}`, node];
  }));
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else {
    for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    updateChildren(old, [...fresh.childNodes]);
  }
  return old;
}

function updateChildren(parent, fresh) {
  const old = keyed([...parent.childNodes]), wanted = keyed(fresh);
  for (const [key, node] of old) if (!wanted.has(key)) node.remove();
  [...wanted].forEach(([key, node], index) => {
    const kept = old.has(key) ? update(old.get(key), node) : node;
    if (parent.childNodes[index] !== kept) parent.insertBefore(kept, parent.childNodes[index] ?? null);
  });
}

let postponed = null; // by id, while a pointer is down

// Elements that stay are changed in place, so focus, selected text and scroll positions last.
export function show(id, ...children) {
  if (postponed) return void postponed.set(id, children);
  const parent = byId(id), focused = parent.contains(document.activeElement) && document.activeElement;
  updateChildren(parent, [...make("div", {}, children).childNodes]);
  if (!focused || focused === document.activeElement) return;
  parent.tabIndex = -1; // so that Tab goes on from here, if the link has gone
  (focused.isConnected ? focused : parent).focus({ preventScroll: true });
}

// A click needs its link to stay under the pointer from the press to the release.
export function holdStillWhilePressed(element) {
  element.addEventListener("pointerdown", (event) => {
    if (event.button === 0 && event.target.closest("button")) postponed ??= new Map();
  });
  const release = () => setTimeout(() => {
    const due = postponed ?? [];
    postponed = null;
    for (const [id, children] of due) show(id, children);
  });
  for (const type of ["pointerup", "pointercancel", "blur"]) window.addEventListener(type, release);
}
