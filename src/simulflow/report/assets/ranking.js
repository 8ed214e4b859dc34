// Ranks the sentences of the selected set by one system's score, or by its difference from a baseline's.
const [scoreSelect, systemSelect, baselineSelect, orderSelect] = ["score", "system", "baseline", "order"].map(name => getElement(`ranking-${name}`));
const RANKING_ROW_COUNT = 15;
let latestRankingId = 0;

async function renderRanking() {
  const testSet = getSelectedSet(), rankingId = ++latestRankingId;
  if (!testSet.ranks) return;
  const scoresBySystem = await decodeBlock(testSet.ranks);
  const scores = scoresBySystem[systemSelect.value][scoreSelect.value], baselineScores = scoresBySystem[baselineSelect.value]?.[scoreSelect.value];
  const sign = (scoreSelect.value === "chrf") === (orderSelect.value === "worst") ? 1 : -1;
  const entries = scores.flatMap((score, index) => score === null ? [] : {index, value: score - (baselineScores?.[index] ?? 0)});
  const rows = await Promise.all(entries.sort((a, b) => sign * (a.value - b.value)).slice(0, RANKING_ROW_COUNT).map(async ({index, value}) => {
    const source = (await readSentence(testSet, index))[0].replaceAll("\n", "");
    const link = Object.assign(createElement("a", source.replace(/^(.{160}).+/su, "$1…")), {href: "#replay"});
    link.addEventListener("click", () => selectSentence(index).then(() => setPlaying(true)));
    const sourceCell = Object.assign(createElement("td", link), {dir: getElement("replay-source").dir});
    const scoreCell = createElement("td", baselineScores && value > 0 ? `+${value}` : value, "numeric");
    return createElement("tr", createElement("td", index + 1, "numeric"), "", scoreCell, sourceCell);
  }));
  if (rankingId === latestRankingId) getElement("ranking-rows").replaceChildren(...rows);
}

function updateSystemOptions() {
  const testSet = getSelectedSet(), systems = testSet.runs.filter(([, setting]) => setting === "default").map(([system]) => system);
  const createOptions = select => systems.map(system => new Option(system, system, false, system === select.value));
  getElement("ranking").hidden = !testSet.ranks;
  systemSelect.replaceChildren(...createOptions(systemSelect));
  baselineSelect.replaceChildren(new Option("nothing", ""), ...createOptions(baselineSelect));
  renderRanking();
}

if (replay.sets.length) {
  for (const select of [scoreSelect, systemSelect, baselineSelect, orderSelect]) select.addEventListener("input", renderRanking);
  setSelect.addEventListener("input", updateSystemOptions);
  updateSystemOptions();
}
