// A report has its maps in the file, so it searches them itself.

const maps = JSON.parse(byId("maps").textContent);
const clusterMap = new ClusterMap(byId("map"), { onChange: drawMap });
// As in streams/inspection/search.py.
const hasTerm = (words, term) => (/^(pool|team)=./.test(term) ? `${words}\n`.includes(`${term}\n`) : words.includes(term));

function drawMap() {
  const { overview, nodes } = maps[byId("which").selectedIndex];
  const { show, offset } = clusterMap, search = byId("search").value, terms = searchTerms(search);
  const matches = nodes.map((node) => (show === "all" || node.shown.includes(show)) && terms.every((term) => hasTerm(node.words, term)));
  const kept = (list) => list.filter((_, index) => matches[index]);
  clusterMap.draw({
    overview: Object.fromEntries(Object.entries(overview).map(([name, list]) => [name, kept(list)])),
    nodes: kept(nodes).slice(offset, offset + NODES_ON_A_PAGE),
  }, search);
}

fill(byId("which"), maps.map((each) => h("option", each.title)));
byId("which").addEventListener("change", drawMap);
byId("search").addEventListener("input", () => clusterMap.go(0));
drawMap();
