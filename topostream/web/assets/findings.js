"use strict";
// All that `topostream audit` lists, as of the time shown.

const PODS_NAMED = 8;

function findingItem(finding, go, about) {
  const { kind, node, pods, since, until } = finding, [title, isFault] = FINDINGS[kind] ?? [kind];
  // The others are claims and held room.
  const pod = (name, index) => [index > 0 && ", ", /^(the claim |room held |Reservation\/)/.test(name) ? name : link(name, go.pod, `${kind} ${node} ${name}`)];
  const hasTimes = since && (about.mode === "live" || about.start !== about.end);
  return h("li",
    h("div.row", h(isFault ? "span.badge.bad" : "span.badge.warn", title),
      node && (kind === "unknown-node" ? h("span", node) : link(node, go.node, `${kind} ${node} ${pods}`)),
      until && h("span.badge", "over"), finding.only_recorded && h("span.badge", "in the input's own bindings")),
    h("p", finding.message),
    pods.length > 0 && h("p", pods.slice(0, PODS_NAMED).map(pod), pods.length > PODS_NAMED && ` and ${number(pods.length - PODS_NAMED)} more`),
    hasTimes && h("p.soft", `${about.mode === "live" ? "Seen here" : "Seen"} `, prose(until ? `from ${since} to ${until}` : `since ${since}`),
      until && about.mode !== "live" && !finding.only_recorded && [" · ", link("show that moment", () => go.moment(since, node), `at ${kind} ${node} ${since}`)]));
}

function problemList({ problems, problem_count: count }, isLive) {
  const title = [h("span.badge.warn", `${counted(count, "problem")} in the input`), isLive && h("span.soft", " with the latest dead letters")];
  return count > 0 && folded("problems", title,
    h("ul.points", problems.map((each) => h("li", isLive ? prose(each) : each))),
    count > problems.length && h("p.soft", `These are the first ${problems.length}.`),
    isLive && h("p.soft", prose("`topostream tail dead-letters` prints the records.")));
}

function findingsPanel(answer, view, go, about) {
  const { kinds, findings, total, unchecked } = answer;
  const kind = (each) => h("li", h("span", link(each.title, () => go.search(each.kind)), `: ${counted(each.count, "finding")} `, each.is_fault && h("span.badge.bad", "fault")),
    view.q.trim() === each.kind && h("p.soft", prose(sentence(each.advice))));
  return [
    kinds.length > 0 && h("ul.kinds", kinds.map(kind)),
    problemList(answer, about.mode === "live"),
    total ? h("ul.items", findings.map((each) => findingItem(each, go, about))) : kinds.length ? nothing(view, go, "", "finding") : h("p.soft", answer.problem_count ? "No other findings." : "No findings."),
    pager("findings", view.offset, ITEMS_ON_A_PAGE, total, go.page),
    findings.some((each) => each.only_recorded) && h("p.soft", prose("The map shows a replay. `topostream serve --recorded` draws the input's own bindings.")),
    titled("Not checked", unchecked, h("ul.points", unchecked.map((each) => h("li", sentence(each))))),
    about.mode === "live" && h("p.soft", prose("This list has what the page has seen while it was open. `topostream audit` reads earlier findings from the journal.")),
  ];
}
