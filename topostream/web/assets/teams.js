"use strict";
// The Teams view: each team's use against its guarantee and its limit.

const DEEPEST_INDENT = 5;

const rounded = (value) => number(Math.round(value * 100) / 100);
const teamAmount = (team, value) => `${rounded(value)} ${team.resource === "cpu" ? "CPU" : "GPU"}${value === 1 ? "" : "s"}`;

// The bar is as long as the limit, or else as the larger of the use and the guarantee.
function teamBar(team) {
  const borrowed = team.active ? team.borrowed : 0;
  const whole = Math.max(team.used, team.guarantee ?? 0, team.limit ?? 0) || 1;
  const percent = (value) => `${(100 * value) / whole}%`;
  const mark = (kind, value) => value > 0 && h(`i.${kind}`, { style: { left: percent(value) } });
  return h("div.use", { role: "img", "aria-label": team.message, title: team.message },
    h("span.guaranteed", { style: { width: percent(team.used - borrowed) } }),
    h("span.borrowed", { style: { width: percent(borrowed) } }),
    mark("limit", team.limit), mark("guarantee", team.guarantee));
}

function teamItem(team, { active: hasQuotas, pools }, go) {
  const { active } = team, search = `team=${team.name}${pools > 1 ? ` pool=${team.pool}` : ""}`;
  const guarantee = team.guarantee === null ? "unlimited" : rounded(team.guarantee);
  const figures = [
    team.min !== 0 && `guarantee ${guarantee}${team.guarantee < team.min ? ` (shrunk from ${rounded(team.min)})` : ""}`,
    team.limit !== null && `limit ${rounded(team.limit)}`,
    `fair share ${rounded(team.fair_share)}`,
    active && `weight ${rounded(team.weight)}`,
    active && team.past_borrowed > 0 && `past borrowing ${rounded(team.past_borrowed)}`,
  ];
  const split = active && team.used > 0 && `: ${rounded(team.used - team.borrowed)} guaranteed, ${rounded(team.borrowed)} borrowed`;
  const unnamed = team.waiting_pods - team.first_waiting.length;
  return h("li.team", { style: { "--depth": Math.min(team.depth, DEEPEST_INDENT) } },
    h("div.row", h("b", { title: team.quota ?? "A namespace without a quota" }, team.name),
      team.parent && h("span.soft", `in ${team.parent}`),
      pools > 1 && h("span.badge", `pool ${team.pool}`),
      hasQuotas && !active && h("span.badge", "no quota applies in this pool"),
      !team.lends && h("span.badge", "does not lend"),
      team.limit !== null && team.used > team.limit && h("span.badge.bad", "above its limit")),
    teamBar(team),
    h("p", teamAmount(team, team.used), split),
    h("p.soft", figures.filter(Boolean).join(" · ")),
    team.waiting_pods > 0 && h("p.row", h("span", `${counted(team.waiting_pods, "pod")} waiting, for ${teamAmount(team, team.waiting)}`),
      team.first_waiting.map((pod) => link(pod, go.pod)),
      hasQuotas && unnamed > 0 && team.first_waiting.length > 0 && link("all", () => go.waiting(search), `all ${team.pool} ${team.name}`)));
}

function teamsPanel(answer, view, go) {
  const { active, total, teams, problems, problem_count: problemCount } = answer;
  const problem = (each) => h("li", h("b", each.quota), `: ${each.message}.`);
  return [
    !active && h("p.soft", "No quota applies, so these are namespaces, and the queue is by priority and age."),
    problemCount > 0 && folded("wrong quotas", h("span.badge.bad", `${counted(problemCount, "problem")} with quotas`),
      h("ul.points", problems.map(problem)), problemCount > problems.length && h("p.soft", "Search by name for the rest.")),
    active && total > 0 && h("p.soft.row.key", h("span", h("i.guaranteed"), " guaranteed"), h("span", h("i.borrowed"), " borrowed"),
      h("span", h("i.guarantee"), " guarantee"), h("span", h("i.limit"), " limit")),
    total ? h("ul.items", teams.map((team) => teamItem(team, answer, go))) : nothing(view, go, "No teams.", "team"),
    pager("teams", view.offset, ITEMS_ON_A_PAGE, total, go.page),
  ];
}
