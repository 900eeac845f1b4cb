"use strict";
// Every name and message reaches the document through `h`, and so as text.

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
const searchTerms = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

// Control and direction characters become escapes, as in the terminal.
function printable(text) {
  return String(text).replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (each) => `\\u${each.codePointAt(0).toString(16).padStart(4, "0")}`);
}

// `h("p.soft", {title}, children...)`. Children that are null, false or "" are left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, printable(value));
  }
  element.append(...shown(children));
  return element;
}

function shown(children) {
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  return present.map((child) => (child instanceof Node ? child : printable(child)));
}

function focusKey(parent, key) {
  const target = [...parent.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  target?.focus({ preventScroll: true });
  return Boolean(target);
}

// A refresh keeps the keyboard focus, and leaves open what the user has opened.
function fill(parent, ...children) {
  const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  const open = [...parent.querySelectorAll("details[open] > summary")].map((each) => each.dataset.key);
  parent.replaceChildren(...shown(children));
  for (const each of parent.querySelectorAll("summary")) each.parentNode.open = open.includes(each.dataset.key);
  if (key) focusKey(parent, key);
}

// Its summary has a key, so that a refresh leaves it open.
const folded = (key, summary, ...content) => h("details", h("summary", { "data-key": key }, summary), content);

function pager(name, offset, size, total, go) {
  const step = (label, to, allowed) =>
    h("button", { "aria-disabled": !allowed, "aria-label": `${label} ${name}`, "data-key": `${label} ${name}`, onclick: () => allowed && go(to) }, label);
  const last = Math.min(total, offset + size);
  if (total <= size && !offset) return null;
  return h("span.row",
    h("span.soft", `${number(offset + 1)}–${number(last)} of ${number(total)}`),
    step("Previous", Math.max(0, offset - size), offset > 0),
    step("Next", offset + size, last < total));
}
