// The address holds the filters and the sides to compare, and the page follows it.
const FILTERS = ["q", "model", "backend", "show", "cause"];
const grid = byId("grid"), filters = byId("filters").elements, rowsAtFirst = Number(grid.dataset.rows);
const rows = [...grid.tBodies[0].rows].map((row) => ({ row, boxes: [...row.cells].slice(1) }));
const everyCell = Object.values(cells).filter((cell) => !isInBaseline(cell));

function currentFilter() {
  const [query, model, backend, show, cause] = FILTERS.map((name) => filters[name].value);
  const isFound = searchFor(query, Object.values(cells));
  return (cell) =>
    (!model || cell.model === model) && (!backend || cell.backend === backend) && (!cause || cell.cause === cause) &&
    (!show || cell.status === show || cell[show] === true) && isFound(cell);
}

function showGrid(matching, mostRows) {
  const matches = (box) => matching.has(cells[box.dataset.cell]);
  const wanted = rows.filter(({ boxes }) => boxes.some(matches)), shown = new Set(wanted.slice(0, mostRows));
  for (const one of rows) one.row.hidden = !shown.has(one);
  if (grid.classList.contains("grid")) { // an upgrade's rows are shown whole
    const columns = rows[0].boxes.map((_, column) => wanted.some(({ boxes }) => matches(boxes[column])));
    [...grid.tHead.rows[0].cells].slice(1).forEach((heading, column) => (heading.hidden = !columns[column]));
    for (const { boxes } of shown) {
      boxes.forEach((box, column) => {
        box.hidden = !columns[column];
        box.classList.toggle("other", box.matches("[data-cell]") && !matches(box));
      });
    }
  }
  grid.parentElement.hidden = !wanted.length;
  byId("more-rows").hidden = wanted.length <= mostRows;
  byId("more-rows").textContent = `Show all ${wanted.length} rows`;
}

function describeMatches(matching, matches) {
  if (!FILTERS.some((name) => filters[name].value)) return "";
  const count = `${matching.size} of ${counted(everyCell.length, "cell")}`;
  const inBaseline = matching.size ? 0 : Object.values(cells).filter(matches).length;
  if (inBaseline) return `${count}, but ${inBaseline} in the baseline. See Compare.`;
  if (!filters.cause.value) return `${count}.`;
  const models = [...new Set([...matching].map((cell) => cell.model))];
  return `${count} with one cause of failure${models.length ? `: ${models.join(", ")}` : ""}.`;
}

function showAll() {
  const matches = currentFilter(), matching = new Set(everyCell.filter(matches));
  byId("matching").textContent = describeMatches(matching, matches);
  showGrid(matching, rowsAtFirst);
  const lines = new Set([...matching].map((cell) => `${cell.model}\n${cell.backend}`));
  for (const row of byId("working-stacks").tBodies[0].rows) row.hidden = !lines.has(`${row.dataset.model}\n${row.dataset.backend}`);
  showComparison(matches);
  showCharts(matching);
}

let shownFor, isTyping = false;

function followAddress() {
  isTyping = false;
  if (shownFor === location.search) return;
  shownFor = location.search;
  const asked = new URLSearchParams(location.search), absent = [];
  for (const name of FILTERS) {
    filters[name].value = asked.get(name) ?? "";
    if (filters[name].selectedIndex < 0) { // the address is from another run
      absent.push(asked.get(name));
      filters[name].value = "";
    }
  }
  chooseSides(asked.get("from"), asked.get("to"));
  showAll();
  if (absent.length) byId("matching").append(` This report has no ${absent.join(" and no ")}.`);
}

// Each choice is a step that Back undoes. A typed query is one step, however many keys it took.
function keep(values, typed = false) {
  const address = new URL(location);
  for (const [name, value] of values) {
    if (value) address.searchParams.set(name, value);
    else address.searchParams.delete(name);
  }
  if (typed && isTyping) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  isTyping = typed;
  shownFor = location.search;
  showAll();
}
const filterValues = () => FILTERS.map((name) => [name, filters[name].value]);

for (const name of ["model", "backend"]) filters[name].append(...options([...new Set(everyCell.map((cell) => cell[name]))]));
followAddress();

addEventListener("popstate", followAddress);
byId("filters").addEventListener("input", ({ target }) => keep(filterValues(), target === filters.q));
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  for (const name of FILTERS) filters[name].value = "";
  keep(filterValues());
});
byId("more-rows").addEventListener("click", () => showGrid(new Set(everyCell.filter(currentFilter())), Infinity));
byId("versions").addEventListener("change", () => {
  chooseSides(fromSide.value, toSide.value);
  keep([["from", fromSide.value], ["to", toSide.value]]);
});
