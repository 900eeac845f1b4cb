"use strict";
// The lists beside the map, and a pod's explanation. `go.pod`, `go.node` and `go.page` navigate.

const ITEMS_ON_A_PAGE = 40;
const SIGNS = { reserve: "＋", unreserve: "−", unschedulable: "…", evict: "↗" };
const ALIGNMENTS = {
  pcie: "its GPUs and NICs are in the same PCIe groups",
  numa: "on the same NUMA nodes, but not in the same PCIe groups",
  node: "its GPUs and NICs are not on the same NUMA nodes",
  unknown: "the Device or the slices do not say where its devices are",
};

function duration(seconds) {
  const minutes = Math.floor(seconds / 60), hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)}d`;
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
const titled = (title, list, content) => list.length > 0 && [h("h3", title), content];
const facts = (...pairs) =>
  h("table", h("tbody", pairs.filter(Boolean).map(([label, ...value]) => h("tr", h("th", { scope: "row" }, label), h("td", value)))));

const queuePlace = (estimate) => `number ${number(estimate.place)} of ${number(estimate.queue_length)}`;

function waitingPanel({ total, pods }, offset, go, estimates) {
  const toggle = h("p.row", h("button", { "data-key": "estimates", onclick: () => go.estimates(!estimates) },
    `${estimates ? "Hide" : "Show"} expected starts`));
  const item = (each) => h("li",
    h("div.row", link(each.pod, go.pod),
      each.team && h("span.badge", `team ${each.team}`),
      each.members > 1 && h("span.badge", `+${number(each.members - 1)} of its gang`),
      each.status !== "waiting" && h("span.badge.warn", each.status),
      h("span.grow"), h("span.soft", duration(each.waited_seconds))),
    h("p", each.asks), h("p.soft", each.message),
    each.estimate && h("p.estimate", each.estimate.place && `It is ${queuePlace(each.estimate)} in the queue. `, each.estimate.message));
  return total ? [h("ul.items", pods.map(item)), toggle, pager("pods", offset, ITEMS_ON_A_PAGE, total, go.page)] : h("p.soft", "No pod is waiting.");
}

function decisionWords(each) {
  if (each.type === "reserve") return `on ${each.node}${details(deviceWords(each), each.alignment)}`;
  if (each.type === "unreserve") return `from ${each.node}: ${each.reason}`;
  if (each.type !== "evict") return each.message;
  return `from ${each.node}${each.to ? ` to ${each.to}` : ""}: ${each.reason}, for ${each.for}${details(each.dryRun && "dry run")}`;
}

function decisionsPanel({ decisions }, offset, go) {
  const item = (each) => h("li",
    h("div.row", h(each.type === "evict" ? "span.badge.warn" : "span.badge", `${SIGNS[each.type] ?? ""} ${each.type}`),
      link(each.pod, go.pod, each.id), h("span.grow"), h("time.soft", { title: each.time }, each.time.slice(11, 19))),
    h("p.soft", decisionWords(each)));
  const step = (label, to) => h("button", { "data-key": label, onclick: () => go.page(to) }, label);
  return [
    decisions.length ? h("ul.items", decisions.map(item)) : h("p.soft", "No decisions."),
    h("p.row", offset > 0 && step("Newer", offset - ITEMS_ON_A_PAGE), decisions.length === ITEMS_ON_A_PAGE && step("Older", offset + ITEMS_ON_A_PAGE)),
  ];
}

function planPanel(plan, _, go) {
  const acts = { off: "The descheduler is off. It would plan this", "dry run": "The descheduler only proposes. It plans this", on: "The descheduler plans this" };
  const move = (each) => h("p", link(each.pod, go.pod), ` from ${each.node} to ${each.to}${details(deviceWords(each), each.alignment)}`);
  const start = (each) => h("p", "Then ", link(each.pod, go.pod), ` starts on ${each.to}${details(deviceWords(each), each.alignment)}`);
  const whole = (each) => h("li", h("div.row", h("span.badge", each.reason)), each.moves.map(move),
    each.starts && [each.starts, ...each.starts_with].map(start),
    each.held_for && h("p", "This clears a part of the room held for ", link(each.held_for, go.pod)));
  const leaving = (each) => h("li", h("p", link(each.pod, go.pod, `leaving ${each.pod}`), ` is leaving ${each.node}${each.to ? ` for ${each.to}` : ""}`));
  const passedOver = (title, list) => titled(`${title} (${number(list.length)})`, list,
    h("ul.items", list.slice(0, ITEMS_ON_A_PAGE).map((each) => h("li", link(each.pod, go.pod), h("p.soft", each.why)))));
  return [
    h("p.soft", `${acts[plan.descheduler]}, by ${plan.strategies.join(", ")}.`),
    plan.plans.length ? h("ul.items", plan.plans.map(whole)) : h("p", "No moves."),
    titled("Under way", plan.under_way, h("ul.items", plan.under_way.slice(0, ITEMS_ON_A_PAGE).map(leaving))),
    passedOver("No move helps these", plan.still_waiting),
    passedOver("These stay", plan.stays),
  ];
}

function placementParts(placement, go) {
  const device = (each) => h("tr",
    h("td", `${NOUNS[each.type]} ${each.minor}`, !each.healthy && h("span.badge.bad", "failed")),
    h("td", each.vfs.length ? `VF ${each.vfs}` : `${each.share}%`), h("td", each.numa ?? "?"), h("td", each.pcie ?? "?"));
  const claimed = (each) => h("tr",
    h("td", { title: `${each.driver}/${each.pool}/${each.name}` }, each.name, each.failure && h("span.badge.bad", each.failure)),
    h("td", each.admin_access ? "admin" : `${each.share}%`), h("td", each.numa ?? "?"), h("td", each.pcie ?? "?"),
    h("td", { title: each.claim }, each.request));
  const table = (title, headers, list, row) =>
    titled(title, list, h("table", h("thead", h("tr", headers.map((each) => h("th", each)))), h("tbody", list.map(row))));
  const other = placement.runner_up;
  return [
    table("Devices", ["device", "share", "NUMA", "group"], placement.devices, device),
    table("Claimed devices", ["device", "share", "NUMA", "PCIe root", "request"], placement.claimed_devices, claimed),
    h("h3", "Why this node"), h("p", placement.why),
    facts(
      ["Choice", `${counted(placement.fitting_nodes, "node")} could take it${placement.decided_by ? "" : " now"}`],
      [placement.decided_by ? "Runner-up" : "Best other", other ? [link(other.node, go.node), details(deviceWords(other), other.alignment)] : "none"]),
  ];
}

function explanationPanel(found, go, isEstimating) {
  const { placement, estimate } = found, causes = Object.entries(found.rejections);
  const miss = (each) => h("li", link(each.node, go.node), `${each.message.slice(each.node.length)}.`);
  return [
    h("h3", found.pod, " ", h(placement ? "span.badge" : "span.badge.warn", found.ended ? "ended" : found.status)),
    found.ended && h("p.soft", `It ended at ${found.ended}; this is its last moment.`),
    facts(
      ["Asks", found.asks, found.priority !== 0 && `; priority ${found.priority}`],
      found.gang && ["Gang", found.gang],
      found.waited_seconds > 0 && ["Waited", duration(found.waited_seconds)],
      estimate?.place && ["Queue", queuePlace(estimate)],
      !placement && !found.ended && ["Start", estimate?.message ?? (isEstimating ? "Estimating…"
        : h("button", { "data-key": "estimates", onclick: () => go.estimates(true) }, "Show its expected start"))],
      placement && ["Node", link(placement.node, go.node), placement.time && `, since ${placement.time}`],
      placement?.alignment && ["Alignment", `${placement.alignment}: ${ALIGNMENTS[placement.alignment]}`]),
    placement ? placementParts(placement, go) : [h("h3", "Why"), h("p", found.message)],
    found.team && [h("h3", `Its team, ${found.team.name}`), h("ul.points", [...found.team.quotas, found.team].map((each) => h("li", each.message)))],
    titled("What would let it start", found.remedies, h("ul.points.remedies", found.remedies.map((each) => h("li", each.message)))),
    titled("Nearest misses", found.misses, h("ul.points", found.misses.map(miss))),
    titled("Nodes by cause", causes, facts(...causes.map(([cause, count]) => [number(count), cause]))),
    found.notes.map((note) => h("p.soft", note)),
  ];
}
