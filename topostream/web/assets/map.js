"use strict";
// The cluster: every node as one cell of an overview, and a page of them in full.

const NODES_ON_A_PAGE = 36;
const PODS_IN_VIEW = 6;
const FINDINGS_IN_VIEW = 3;
const FILTERS = { all: "All", idle: "With idle GPUs", free: "Wholly free", trouble: "In trouble", findings: "With findings" };
const NOUNS = { gpu: "GPU", rdma: "NIC", fpga: "FPGA", other: "Device" };
const FINDINGS = {
  "double-grant": ["Granted twice", true],
  "failed-device": ["Failed device", true],
  "no-allocation": ["No allocation", true],
  misaligned: ["Misaligned", false],
  stranded: ["Stranded", false],
  "suspect-device": ["Suspect device", false],
  "deleted-device": ["Device deleted", false],
  "unknown-node": ["Unknown node", false],
  "wrong-quota": ["Wrong quota", false],
  "above-limit": ["Above its limit", false],
  "false-well-planned": ["False label", false],
  "failed-gpu": ["Failed GPU", false],
  "device-mismatch": ["Node and Device disagree", false],
  "unused-claim": ["Unused claim", false],
  "unusable-pool": ["Unusable pool", false],
  "tainted-device": ["Tainted", false],
  "offered-twice": ["Offered twice", false],
};

const letterOf = (index) => (index < 26 ? "" : letterOf(Math.floor(index / 26) - 1)) + String.fromCharCode(65 + (index % 26));
const colourOf = (index) => ({ "--colour": `var(--c${index % 8})` });
const holderName = (pod) => (pod.held ? `room held for ${pod.pod}` : pod.is_claim ? `the claim ${pod.pod}` : pod.pod);
const deviceName = (device) => `${NOUNS[device.type]} ${device.name ?? device.minor}`;

function holderWords(device, pods) {
  const partition = (each) => (each.device && each.device !== device.name ? `${each.device}, ` : "");
  const part = (each) => `${holderName(pods[each.pod])} (${each.vfs ? counted(each.vfs, "VF") : `${partition(each)}${each.share}%`})`;
  return device.holders.map(part).join(", ") || "free";
}

function deviceTile(device, pods) {
  const { holders, healthy, granted_twice: isOver } = device;
  // Pods that share a claim have its devices together, so those count once.
  const firstWith = (claim) => holders.find((each) => each.claim === claim).pod;
  const takers = holders.filter((each) => !each.claim || each.pod === firstWith(each.claim));
  const used = takers.reduce((sum, each) => sum + (pods[each.pod].held ? 0 : each.share), 0);
  const words = `${deviceName(device)}${healthy ? "" : device.name ? ", tainted" : ", failed"}: ${holderWords(device, pods)}`;
  // Room may be held on top of a pod that has yet to leave, and that must not look like a double grant.
  const present = holders.filter((each) => !pods[each.pod].held), named = present.length ? present : holders;
  const indexes = [...new Set(named.map((each) => each.pod))];
  const letters = indexes.length > 2 ? `×${indexes.length}` : indexes.map(letterOf).join("");
  const isGpu = device.type === "gpu";
  const mark = !healthy ? "✕" : isOver ? `!${isGpu && indexes.length <= 2 ? letters : ""}` : letters;
  const classes = [!isGpu && "secondary", !holders.length && "idle", (!healthy || isOver) && "broken", device.found?.length && "sought"];
  const fills = takers.map(({ pod, share }) =>
    h(pods[pod].held ? "span.held" : "span", { style: { ...colourOf(pod), "flex-basis": `${pods[pod].held ? Math.min(share, 100 - used) : share}%` } }));
  return h(["span.device", ...classes.filter(Boolean)].join("."), { role: "img", title: words, "aria-label": words },
    h("span.fills", fills), isGpu ? [h("span", mark || "\u00a0"), h("small", device.minor)] : mark || h("small", device.minor));
}

function numaBox(numa, pods) {
  const tiles = (devices) => devices.length > 0 && h("div.devices", devices.map((each) => deviceTile(each, pods)));
  const group = ({ id, devices }) =>
    h("div.group", { role: "group", title: `PCIe group ${id ?? "unknown"}`, "aria-label": `PCIe group ${id ?? "unknown"}` },
      Object.keys(NOUNS).map((type) => tiles(devices.filter((each) => each.type === type))));
  return h("div.numa", h("span", `NUMA ${numa.id ?? "unknown"}`), h("div.groups", numa.groups.map(group)));
}

function holderList(node, terms, onPod) {
  const isFound = (pod) => terms.some((term) => pod.pod.toLowerCase().includes(term));
  const line = (pod, index) => {
    const name = onPod && !pod.is_claim && !pod.pod.startsWith("Reservation/")
      ? h("button.link", { "data-key": `${node.name} ${holderName(pod)}`, onclick: () => onPod(pod.pod) }, holderName(pod))
      : h("span", holderName(pod));
    const isApart = pod.alignment === "numa" || pod.alignment === "node";
    const stage = (pod.stage === "reserved" || pod.stage === "terminating") && h("span.badge.warn", pod.stage);
    return h(isFound(pod) ? "li.found" : "li",
      h(pod.held ? "span.letter.held" : "span.letter", { style: colourOf(index) }, letterOf(index)), name, stage,
      h("span.soft", pod.asks, pod.alignment && [isApart ? " " : ", ", isApart ? h("span.badge.warn", `△ ${pod.alignment}`) : pod.alignment]));
  };
  const lines = node.pods.map(line);
  const inView = lines.filter((_, index) => index < PODS_IN_VIEW || lines.length === PODS_IN_VIEW + 1 || isFound(node.pods[index]));
  const rest = lines.filter((each) => !inView.includes(each));
  return [
    inView.length > 0 && h("ul.holders", inView),
    rest.length > 0 && folded(`more on ${node.name}`, `${rest.length} more`, h("ul.holders", rest)),
  ];
}

function findingList(node) {
  const line = ({ kind, pods, message, until }) => {
    const [title, isFault] = FINDINGS[kind] ?? [kind];
    const subject = pods.length === 1 && !message.includes(pods[0]) && kind !== "stranded" && `${pods[0]}. `;
    return h(until ? "p.finding.past" : isFault ? "p.finding.bad" : "p.finding", h("b", title, until && `, until ${moment(until)}`, ": "), subject, message);
  };
  const rest = node.findings.slice(FINDINGS_IN_VIEW);
  return [
    node.findings.slice(0, FINDINGS_IN_VIEW).map(line),
    rest.length > 0 && folded(`findings on ${node.name}`, counted(rest.length, "more finding"), rest.map(line)),
  ];
}

// A tile has room for the letters of two holders, and for no id.
function deviceNotes(node, devices) {
  const share = (each) => [" ", h("span.letter", { style: colourOf(each.pod) }, letterOf(each.pod)), `\u00a0${each.vfs ? counted(each.vfs, "VF") : `${each.share}%`}`];
  const present = (device) => device.holders.filter((each) => !node.pods[each.pod].held);
  const crowded = devices.filter((each) => new Set(present(each).map(({ pod }) => pod)).size > 2);
  return [
    devices.filter((each) => each.found?.length).map((each) =>
      h("p.small.match", h("b", deviceName(each)), ` (${each.found.slice(0, 4).join(", ")}${each.found.length > 4 ? " and more" : ""}): ${holderWords(each, node.pods)}`)),
    crowded.map((each) => h("p.small.crowded", `${deviceName(each)}:`, present(each).map(share))),
  ];
}

function deviceTable(node, devices) {
  const row = (each) => h("tr", h("th", { scope: "row" }, deviceName(each)), h("td", (each.ids ?? []).map((id) => h("div.soft", id)), holderWords(each, node.pods)));
  const sorted = Object.keys(NOUNS).flatMap((type) => devices.filter((each) => each.type === type));
  return devices.length > 0 && folded(`devices of ${node.name}`, "Devices, with their holders", h("table.small", h("tbody", sorted.map(row))));
}

// With only a device plugin, nobody but the kubelet knows which pod has which GPU.
function totalBar(node) {
  const words = `${number(node.gpus_allocated)} of ${counted(node.gpus, "GPU")} in use; the kubelet picks the devices`;
  const style = { "--used": `${Math.min(100, (100 * node.gpus_allocated) / node.gpus)}%`, "--each": `${100 / Math.min(node.gpus, 32)}%` };
  return h("div.total", { role: "img", title: words, "aria-label": words, style });
}

function nodeCard(node, terms, onPod) {
  const others = node.other_pods ? `; ${counted(node.other_pods, "pod")} without devices` : "";
  const none = node.findings.some((each) => each.kind === "deleted-device") ? "GPUs unknown" : "no GPUs";
  const devices = node.numa.flatMap((numa) => numa.groups.flatMap((group) => group.devices));
  return h("article.card.node", { "aria-label": node.name, tabindex: -1, "data-key": `node ${node.name}` },
    h("div.row",
      h("h3", node.name), node.pool && h("span.badge", `pool ${node.pool}`), h("span.soft.small.model", node.model),
      h("span.small", node.gpus ? `${number(node.gpus_allocated)} of ${counted(node.gpus, "GPU")}` : none)),
    node.conditions.length > 0 && h("div.row", node.conditions.map((each) => h("span.badge.warn", each))),
    node.gpus > 0 && !devices.some((each) => each.type === "gpu") && totalBar(node),
    node.numa.length > 0 && h("div.numas", node.numa.map((each) => numaBox(each, node.pods))),
    deviceNotes(node, devices),
    holderList(node, terms, onPod),
    findingList(node),
    h("p.soft.small", `free: cpu ${node.free.cpu}, memory ${node.free.memory}${others}`),
    deviceTable(node, devices));
}

function mapKey() {
  const pods = [{ pod: "a pod" }, { pod: "a pod", held: true }];
  const sample = (label, device) =>
    h("span", h("span", { "aria-hidden": true }, deviceTile({ type: "gpu", minor: "", healthy: true, holders: [], ...device }, pods)), label);
  return h("div.row.key.soft",
    sample("idle GPU", {}), sample("in use, by pod A", { holders: [{ pod: 0, share: 100 }] }),
    sample("room held", { holders: [{ pod: 1, share: 100 }] }), sample("failed or tainted", { healthy: false }),
    sample("NIC", { type: "rdma" }), h("span", "box: PCIe group"), h("span", "△ misaligned"), h("span", "! granted twice"));
}

class ClusterMap {
  // `onChange` is called when `show`, `offset` or the `chosen` node has changed, and must lead to `draw`.
  constructor(root, { onChange, onPod }) {
    Object.assign(this, { onChange, onPod, show: "all", offset: 0, chosen: "", lastChosen: "", overview: null });
    const filters = Object.entries(FILTERS).map(([value, label]) =>
      h("label", h("input", { type: "radio", name: "show", value, onchange: () => this.go(0, value) }), ` ${label}`));
    this.filters = h("fieldset.grow", h("legend.unseen", "Nodes to show"), filters);
    this.canvas = h("canvas.overview", { role: "img", onclick: (event) => this.jump(event), onmousemove: (event) => this.hint(event) });
    [this.caption, this.pages, this.cards] = [h("p.soft.key"), h("div"), h("div.nodes")];
    root.classList.add("map");
    root.append(h("div.card", this.caption, this.canvas), h("div.row", this.filters, this.pages), mapKey(), this.cards);
    new ResizeObserver(() => this.overview && requestAnimationFrame(() => this.paint())).observe(root);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.overview && this.paint());
  }

  go(offset, show = this.show, chosen = "") {
    Object.assign(this, { offset, show, chosen, lastChosen: "" });
    this.onChange();
  }

  draw({ overview, nodes }, search) {
    const total = overview.names.length;
    if (this.offset >= total && this.offset > 0) return this.go(0);
    this.overview = overview;
    this.filters.querySelector(`[value="${this.show}"]`).checked = true;
    const troubled = overview.trouble.filter(Boolean).length;
    const noted = overview.has_findings.filter((each, index) => each && !overview.trouble[index]).length;
    const words = `${counted(total, "node")}, each filled as far as its GPUs are in use; ${number(troubled)} in trouble (✕)` +
      (noted ? `, and ${number(noted)} ${troubled ? "more " : ""}with findings (◥)` : "");
    const chosen = nodes.findIndex((node) => node.name === this.chosen);
    fill(this.caption, total ? words : search || this.show !== "all" ? "No node matches" : "There are no nodes", ".",
      total > NODES_ON_A_PAGE && " The darker ones are shown below.", this.chosen && chosen < 0 && h("b", ` The node ${this.chosen} is not among them.`));
    this.canvas.setAttribute("aria-label", words);
    fill(this.pages, pager("nodes", this.offset, NODES_ON_A_PAGE, total, (offset) => this.go(offset)));
    const cards = nodes.map((node) => nodeCard(node, searchTerms(search), this.onPod));
    fill(this.cards, cards);
    this.paint();
    cards[chosen]?.classList.add("sought");
    if (this.chosen !== this.lastChosen) cards[chosen]?.focus();
    this.lastChosen = this.chosen;
  }

  paint() {
    const { canvas, overview } = this, count = overview.names.length, width = canvas.clientWidth;
    const cell = Math.max(5, Math.min(22, Math.floor(Math.sqrt((width * 190) / Math.max(1, count)))));
    const columns = Math.max(1, Math.floor(width / cell)), height = Math.ceil(count / columns) * cell + 4;
    this.grid = { cell, columns };
    [canvas.width, canvas.height, canvas.style.height] = [width * devicePixelRatio, height * devicePixelRatio, `${height}px`];
    const pen = canvas.getContext("2d"), style = getComputedStyle(canvas), side = cell - (cell > 9 ? 3 : 1);
    const [line, accent, soft, bad, badWell, noted] = ["line", "accent", "soft", "bad", "bad-well", "noted"].map((name) => style.getPropertyValue(`--${name}`));
    const box = (colour, ...place) => { pen.fillStyle = colour; pen.fillRect(...place); };
    pen.scale(devicePixelRatio, devicePixelRatio);
    overview.gpu_percent.forEach((percent, index) => {
      const x = (index % columns) * cell, y = Math.floor(index / columns) * cell + 4;
      const isOnShow = count <= NODES_ON_A_PAGE || (index >= this.offset && index < this.offset + NODES_ON_A_PAGE);
      pen.globalAlpha = isOnShow ? 1 : 0.6;
      if (overview.trouble[index]) {
        pen.globalAlpha = 1;
        box(badWell, x, y, side, side);
        pen.strokeStyle = bad;
        pen.lineWidth = cell > 9 ? 2 : 1.2;
        pen.stroke(new Path2D(`M${x} ${y}l${side} ${side}m0 ${-side}l${-side} ${side}`));
      } else if (percent === null) {
        box(soft, x + side / 2 - 1, y + side / 2 - 1, 2, 2);
      } else {
        box(line, x, y, side, side);
        box(accent, x, y + side * (1 - percent / 100), side, (side * percent) / 100);
      }
      if (overview.has_findings[index] && !overview.trouble[index]) {
        [pen.globalAlpha, pen.fillStyle] = [1, noted];
        pen.fill(new Path2D(`M${x + side * 0.35} ${y}h${side * 0.65}v${side * 0.65}z`));
      }
    });
  }

  indexAt({ offsetX, offsetY }) {
    const { cell, columns } = this.grid, column = Math.floor(offsetX / cell);
    const index = Math.max(0, Math.floor((offsetY - 4) / cell)) * columns + column;
    return column < columns && index < this.overview.names.length ? index : null;
  }

  hint(event) {
    const index = this.overview && this.indexAt(event), percent = this.overview?.gpu_percent[index];
    this.canvas.title = index === null ? "" : printable(`${this.overview.names[index]}: ${percent === null ? "no GPUs" : `${percent}%`}`);
  }

  jump(event) {
    const index = this.overview && this.indexAt(event);
    if (index === null) return;
    this.go(index - (index % NODES_ON_A_PAGE), this.show, this.overview.names[index]);
  }
}
