"use strict";
// The view, which is kept in the address so that it can be shared and Back returns to it.

const USUAL_VIEW = { at: "", q: "", tab: "waiting", offset: 0, pod: "", show: "all", from: 0, node: "", estimates: "", stays: "", clock: "" };

function viewInAddress(tabs) {
  const given = new URLSearchParams(location.hash.slice(1));
  const read = ([name, usual]) => [name, usual === 0 ? Number(given.get(name)?.match(/^\d{1,8}$/)?.[0] ?? 0) : given.get(name) ?? usual];
  const view = Object.fromEntries(Object.entries(USUAL_VIEW).map(read));
  const choices = { tab: tabs, show: Object.keys(FILTERS), estimates: ["true", "false"], clock: ["now"] };
  for (const [name, allowed] of Object.entries(choices)) if (!allowed.includes(view[name])) view[name] = USUAL_VIEW[name];
  return view;
}

function storeView(view, replaces) {
  const hash = `${new URLSearchParams(Object.entries(view).filter(([name, value]) => value !== USUAL_VIEW[name]))}`;
  if (hash !== location.hash.slice(1)) history[replaces ? "replaceState" : "pushState"](null, "", `#${hash}`);
}
