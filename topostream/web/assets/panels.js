"use strict";
// The lists of waiting pods and of decisions, and what all panels share. `go` navigates, and `view` is as in address.js.

const ITEMS_ON_A_PAGE = 40;
const SIGNS = { reserve: "＋", unreserve: "−", unschedulable: "…", evict: "↗" };

function duration(seconds) {
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)}d ${hours % 24}h`;
  return hours ? `${hours}h ${minutes % 60}m` : minutes ? `${minutes}m ${seconds % 60}s` : `${seconds}s`;
}

const link = (name, follow, key = name) => h("button.link", { "data-key": key, onclick: () => follow(name) }, name);
function deviceWords({ devices, claims }) {
  const minors = Object.entries(devices ?? {}).map(([type, list]) => `${NOUNS[type] ?? type} ${list.map((each) => each.minor ?? 0)}`);
  const results = Object.values(claims ?? {}).flatMap((each) => each.devices?.results ?? []);
  const names = (driver) => results.filter((each) => each.driver === driver).map((each) => each.device).join();
  return [...minors, ...[...new Set(results.map((each) => each.driver))].map(names)].join(" + ");
}
const details = (...parts) => (parts.some(Boolean) ? ` (${parts.filter(Boolean).join(", ")})` : "");
const sentence = (text) => (/^[^/ ]+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text) + (/[.?]$/.test(text) ? "" : ".");
// The times in a message are written like the page's own, and are not broken over lines.
const prose = (text) => text.split(/(\d{4}-\d\d-\d\dT[\d:.]{8,}Z|`topostream [a-z -]+`)/).map((part, index) =>
  (index % 2 === 0 ? part : part[0] === "`" ? h("code", part.slice(1, -1)) : h("time", moment(part))));
const titled = (title, list, content) => list.length > 0 && [h("h3", title), content];
const facts = (...pairs) =>
  h("table", h("tbody", pairs.filter(Boolean).map(([label, ...value]) => h("tr", h("th", { scope: "row" }, label), h("td", value)))));

const queuePlace = (estimate) => `number ${number(estimate.place)} of ${number(estimate.queue_length)}`;

// An empty list must not be taken for an empty cluster.
function nothing(view, go, none, noun, aside) {
  if (!view.q.trim()) return h("p.soft", none);
  return [h("p.soft", `No ${noun} matches “${view.q.trim()}”.`, aside), h("p", link("Clear the search", () => go.search("")))];
}

function waitingPanel({ total, pods, pools, pods_in_all: inAll }, view, go) {
  const toggle = h("p.row", h("button", { "data-key": "estimates", onclick: () => go.estimates(!view.estimates) },
    `${view.estimates ? "Hide" : "Show"} expected starts`));
  const item = (each) => h("li",
    h("div.row", h("button.link", { "data-key": each.pod, onclick: () => go.pod(each.pod) }, each.gang_asks ? each.gang : each.pod),
      each.gang_asks && h("span.badge", `gang of ${number(each.members)}`),
      each.team && h("span.badge", `team ${each.team}`),
      each.pool && (pools.includes(each.pool) ? h("span.badge", `pool ${each.pool}`) : h("span.badge.bad", `pool ${each.pool} has no nodes`)),
      each.status !== "waiting" && h("span.badge.warn", each.status),
      h("span.grow"), h("span.soft", duration(each.waited_seconds))),
    h("p", each.gang_asks ?? each.asks),
    each.blocker && h("p", "Blocked by ", link(each.blocker, go.pod, `blocker ${each.blocker}`)),
    h("p.soft", prose(each.message)),
    each.estimate && h("p.estimate", each.estimate.place && `It is ${queuePlace(each.estimate)} in ${each.pool ? "its pool's" : "the"} queue. `, prose(each.estimate.message)));
  if (!inAll) return h("p.soft", "No pod is waiting.");
  if (!total) return nothing(view, go, "", "waiting pod", ` Without the search, this list has ${counted(inAll, "pod")}.`);
  return [h("ul.items", pods.map(item)), toggle, pager("pods", view.offset, ITEMS_ON_A_PAGE, total, go.page)];
}

function decisionWords(each) {
  if (each.type === "reserve") return `on ${each.node}${details(deviceWords(each), each.alignment)}`;
  if (each.type === "unreserve") return `from ${each.node}: ${each.reason}`;
  if (each.type !== "evict") return each.message;
  return `from ${each.node}${each.to ? ` to ${each.to}` : ""}: ${each.reason}, for ${each.for}${details(each.dryRun && "dry run")}`;
}

function decisionsPanel({ decisions }, view, go) {
  const { offset } = view;
  const item = (each) => h("li",
    h("div.row", h(each.type === "evict" ? "span.badge.warn" : "span.badge", `${SIGNS[each.type] ?? ""} ${each.type}`),
      link(each.pod, go.pod, each.id), h("span.grow"), h("time.soft", { title: each.time }, moment(each.time))),
    h("p.soft", decisionWords(each)));
  const step = (label, to) => h("button", { "data-key": label, onclick: () => go.page(Math.max(0, to)) }, label);
  return [
    decisions.length ? h("ul.items", decisions.map(item)) : offset ? h("p.soft", "No older decisions.") : nothing(view, go, "No decisions.", "decision"),
    h("p.row", offset > 0 && step("Newer", offset - ITEMS_ON_A_PAGE), decisions.length === ITEMS_ON_A_PAGE && step("Older", offset + ITEMS_ON_A_PAGE)),
  ];
}
