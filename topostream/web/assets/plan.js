"use strict";
// What a round of the descheduler would do, and why the other pods stay.

const ACTS = { off: "The descheduler is off. It would plan this", "dry run": "The descheduler only proposes. It plans this", on: "The descheduler plans this" };
const NAMES_IN_VIEW = 4;
const MOST_NAMES = 200;

function byReason(title, pods, go) {
  const names = (list) => list.map((each, index) => [index > 0 && ", ", link(each.pod, go.pod)]);
  const group = ([why, list]) => h("li", h("p", sentence(why)), h("p", names(list.slice(0, NAMES_IN_VIEW))),
    list.length > NAMES_IN_VIEW && folded(`${title} ${why}`, `${number(list.length - NAMES_IN_VIEW)} more`,
      h("p", names(list.slice(NAMES_IN_VIEW, MOST_NAMES)), list.length > MOST_NAMES && "; search for the rest")));
  const groups = [...Map.groupBy(pods, (each) => each.why)].sort((one, other) => other[1].length - one[1].length);
  return titled(`${title} (${number(pods.length)})`, pods, [
    h("ul.items", groups.slice(0, ITEMS_ON_A_PAGE).map(group)),
    groups.length > ITEMS_ON_A_PAGE && h("p.soft", "Search for a pod to see the other reasons."),
  ]);
}

function planPanel(plan, view, go, about) {
  const place = (each) => `${each.to}${details(deviceWords(each), each.alignment)}`;
  const move = (each) => h("p", link(each.pod, go.pod), ` from ${each.node} to ${place(each)}`);
  const start = (each) => h("p", "Then ", link(each.pod, go.pod), ` starts on ${place(each)}`);
  const whole = (each) => h("li", h("div.row", h("span.badge", each.reason)), each.moves.map(move),
    each.starts && [each.starts, ...each.starts_with].map(start),
    each.held_for && h("p", "This clears a part of the room held for ", link(each.held_for, go.pod)));
  const leaving = (each) => h("li", h("p", link(each.pod, go.pod, `leaving ${each.pod}`), ` is leaving ${each.node}${each.to ? ` for ${each.to}` : ""}`));
  const terms = searchTerms(view.q), found = (pods) => pods.filter((each) => terms.every((term) => `${each.pod} ${each.node} ${each.why}`.toLowerCase().includes(term)));
  const isDump = about.mode !== "live" && about.start === about.end;
  return [
    h("p.soft", `${ACTS[plan.descheduler]}, by ${plan.strategies.join(", ")}, as of ${moment(plan.time)}.`),
    isDump && h("p", h("label", h("input", { type: "checkbox", "data-key": "clock", ...(view.clock && { checked: "" }), onchange: () => go.clock(view.clock ? "" : "now") }),
      " Measure the pods' ages now, and not at the dump's newest object")),
    plan.placed_first > 0 && h("p.soft", `It first places the pending pods that fit: ${number(plan.placed_first)}.`),
    plan.plans.length ? h("ul.items", plan.plans.map(whole)) : h("p", "No moves."),
    titled("Under way", plan.under_way, h("ul.items", plan.under_way.slice(0, ITEMS_ON_A_PAGE).map(leaving))),
    terms.length > 0 && h("p.soft", "The lists below have only the pods that match the search."),
    byReason("No move helps these", found(plan.still_waiting), go),
    byReason("These stay", found(plan.stays), go),
    !plan.thorough && h("p.row", h("button", { "data-key": "stays", onclick: go.stays }, "Show why each pod stays")),
    plan.remarks.map((each) => h("p.soft", each)),
  ];
}
