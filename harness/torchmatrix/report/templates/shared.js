"use strict";
const byId = (id) => document.getElementById(id);
const { cells, stacks, axes, kinds, symbols } = JSON.parse(byId("data").textContent);
for (const [id, cell] of Object.entries(cells)) cell.id = id;

// Children that are strings become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const muted = (text) => element("p", { className: "muted" }, text);
const linkTo = (cell, ...children) => element("a", { href: "#" + cell.id }, ...children);
const versionsOf = (cell) => Object.values(cell.versions).join(", ");
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const duration = (ms) => (ms >= 999.5 ? `${+(ms / 1000).toPrecision(3)} s` : `${+ms.toPrecision(3)} ms`);

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return groups;
}
