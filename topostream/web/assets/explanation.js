"use strict";
// Why a pod waits, or why it is where it is.

const ALIGNMENTS = {
  pcie: "its GPUs and NICs are in the same PCIe groups",
  numa: "on the same NUMA nodes, but not in the same PCIe groups",
  node: "its GPUs and NICs are not on the same NUMA nodes",
  unknown: "the Device or the slices do not say where its devices are",
};
const STAGES = { bound: "bound", reserved: "reserved, not bound yet", replayed: "placed by the replay", terminating: "terminating" };
const MEMBERS_IN_VIEW = 4;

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
    h("h3", "Why this node"), h("p", prose(placement.why)),
    facts(
      ["Choice", `${counted(placement.fitting_nodes, "node")} could take it${placement.decided_by ? "" : " now"}`],
      [placement.decided_by ? "Runner-up" : "Best other", other ? [link(other.node, go.node), details(deviceWords(other), other.alignment)] : "none"]),
  ];
}

function gangParts(members, go) {
  const member = (each) => h("li", link(each.pod, go.pod, `member ${each.pod}`), each.node && ` on ${each.node}`,
    each.pod === members.blocker && [" ", h("span.badge.warn", "blocks it")]);
  const group = ({ asks, status, pods }) => {
    const inView = pods.filter((each, index) => index < MEMBERS_IN_VIEW || each.pod === members.blocker);
    const rest = pods.filter((each) => !inView.includes(each));
    return h("li", h("b", `${number(pods.length)} ${status}`), `, ${pods.length > 1 ? "each " : ""}of ${asks}`, h("ul", inView.map(member)),
      rest.length > 0 && folded(`members ${pods[0].pod}`, `${number(rest.length)} more`, h("ul", rest.map(member))));
  };
  return [
    h("h3", `Its gang, ${members.gangs.join(" with ")}`),
    h("p", `It has ${counted(members.size, "member")}, of which ${number(members.placed)} placed, and needs ${number(members.minimum)}.`),
    h("ul.points.members", members.groups.map(group)),
  ];
}

function missingPod(error, pod, mode, go) {
  const hint = mode === "live" ? "For a pod that has ended, `topostream explain` reads the journal."
    : "A pod that had ended before the input begins is not known here.";
  return [h("h3", pod), h("p", prose(sentence(error))), !error.includes("first seen later") && h("p.soft", prose(hint)),
    mode === "live" && h("p", link("Its recent decisions", () => go.decisions(pod)))];
}

function explanationPanel(found, go, isEstimating) {
  const { placement, estimate, members } = found, causes = Object.entries(found.rejections);
  const isSettled = found.stage === "bound" || found.stage === "replayed", blocker = members?.size > 1 && members.blocker;
  const forBlocker = blocker && blocker !== found.pod ? `, for ${blocker}` : "";
  const miss = (each) => h("li", link(each.node, go.node), `${each.message.slice(each.node.length)}.`);
  return [
    h("h3", found.pod, " ", h(isSettled ? "span.badge" : "span.badge.warn", found.ended ? "ended" : STAGES[found.stage] ?? found.status)),
    found.ended && h("p.soft", `It ended at ${moment(found.ended)}; this is its last moment.`),
    placement && found.stage !== "bound" && h("p.soft", found.message),
    facts(
      ["Asks", found.asks, found.priority !== 0 && `; priority ${found.priority}`],
      members?.size > 1 && ["Gang asks", members.asks],
      blocker && ["Blocked by", link(blocker, go.pod, "blocker")],
      found.pool && ["Pool", found.pool],
      found.waited_seconds > 0 && ["Waited", duration(found.waited_seconds)],
      estimate?.place && ["Queue", queuePlace(estimate)],
      !placement && !found.ended && ["Start", estimate ? prose(estimate.message) : (isEstimating ? "Estimating…"
        : h("button", { "data-key": "estimates", onclick: () => go.estimates(true) }, "Show its expected start"))],
      placement && ["Node", link(placement.node, go.node), placement.time && `, since ${moment(placement.time)}`],
      placement?.alignment && ["Alignment", `${placement.alignment}: ${ALIGNMENTS[placement.alignment]}`]),
    placement ? placementParts(placement, go) : [h("h3", "Why"), h("p", prose(found.message))],
    found.team && [h("h3", `Its team, ${found.team.name}`), h("ul.points", [...found.team.quotas, found.team].map((each) => h("li", each.message)))],
    titled(`What would let it start${found.remedies.length > 1 ? " (any one)" : ""}`, found.remedies, h("ul.points.remedies", found.remedies.map((each) => h("li", prose(each.message))))),
    members && gangParts(members, go),
    titled(`Nearest misses${forBlocker}`, found.misses, h("ul.points", found.misses.map(miss))),
    titled(`Nodes by cause${forBlocker}`, causes, facts(...causes.map(([cause, count]) => [number(count), cause]))),
    titled("Notes", found.notes, found.notes.map((note) => h("p.soft", prose(note)))),
  ];
}
