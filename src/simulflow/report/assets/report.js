// The score panels and the sortable tables.
const getElement = id => document.getElementById(id);
const selectAll = (selector, root = document) => [...root.querySelectorAll(selector)];

function showSelectedPanel() {
  selectAll(".panel").forEach((panel, index) => { panel.hidden = index !== getElement("panel").selectedIndex; });
}

// Sort by the column of `header`, reversing its current order. Undefined scores sort last.
function sortTable(header) {
  const body = header.closest("table").tBodies[0];
  const sign = header.ariaSort === "descending" ? 1 : -1, getCell = row => row.cells[header.cellIndex];
  selectAll("th", header.parentNode).forEach(sibling => { sibling.ariaSort = null; });
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  body.append(...[...body.rows].sort((a, b) => {
    const [x, y] = [a, b].map(row => getCell(row).dataset.value);
    if (x === undefined) return sign * getCell(a).textContent.localeCompare(getCell(b).textContent);
    return (x === "") - (y === "") || sign * (x - y);
  }));
}

getElement("panel").addEventListener("change", showSelectedPanel);
showSelectedPanel();
for (const button of selectAll("th button")) button.addEventListener("click", () => sortTable(button.parentNode));
// A plot's point links to a table row inside <details>, which must be open before the browser scrolls to it.
for (const link of selectAll("svg a")) link.addEventListener("click", () => {
  link.closest(".panel").querySelector("details").open = true;
});
