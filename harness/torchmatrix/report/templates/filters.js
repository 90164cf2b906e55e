// The address holds the filters and the versions to compare.
const FILTERS = ["q", "model", "backend", "show", "cause"];
const grid = byId("grid"), filters = byId("filters").elements, rowsAtFirst = Number(grid.dataset.rows);
const rows = [...grid.tBodies[0].rows].map((row) => ({ row, boxes: [...row.cells].slice(2) }));
const everyCell = rows.flatMap(({ boxes }) => boxes.flatMap((box) => cells[box.dataset.cell] ?? []));

function matchingCells() {
  const [query, model, backend, show, cause] = FILTERS.map((name) => filters[name].value);
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const text = (cell) => (cell.text ??= [cell.model, cell.backend, versionsOf(cell), cell.status, cell.words].join(" ").toLowerCase());
  return new Set(everyCell.filter((cell) =>
    (!model || cell.model === model) && (!backend || cell.backend === backend) && (!cause || cell.cause === cause) &&
    (!show || cell.status === show || cell[show] === true) && words.every((word) => text(cell).includes(word))));
}

function showGrid(matching, mostRows) {
  const matches = (box) => matching.has(cells[box.dataset.cell]);
  const wanted = rows.filter(({ boxes }) => boxes.some(matches)), shown = new Set(wanted.slice(0, mostRows));
  const columns = rows[0].boxes.map((_, column) => wanted.some(({ boxes }) => matches(boxes[column])));
  [...grid.tHead.rows[0].cells].slice(2).forEach((heading, column) => (heading.hidden = !columns[column]));
  let model;
  for (const one of rows) {
    one.row.hidden = !shown.has(one);
    if (one.row.hidden) continue;
    one.row.classList.toggle("first", model !== (model = one.row.cells[0].textContent));
    one.boxes.forEach((box, column) => {
      box.hidden = !columns[column];
      box.classList.toggle("other", !matches(box));
    });
  }
  byId("more-rows").hidden = wanted.length <= mostRows;
  byId("more-rows").textContent = `Show all ${wanted.length} rows`;
}

function showAll() {
  const matching = matchingCells(), filtered = FILTERS.some((name) => filters[name].value);
  const because = filters.cause.value ? ", by the cause of their failure" : "";
  byId("matching").textContent = filtered ? `${matching.size} of ${counted(everyCell.length, "cell")}${because}.` : "";
  showGrid(matching, rowsAtFirst);
  const lines = new Set([...matching].map((cell) => `${cell.model}\n${cell.backend}`));
  for (const row of byId("working-stacks").tBodies[0].rows) row.hidden = !lines.has(`${row.dataset.model}\n${row.dataset.backend}`);
  showComparison(everyCell, matching);
  showCharts(matching);
}

function keep(values) {
  const address = new URL(location);
  for (const [name, value] of values) value ? address.searchParams.set(name, value) : address.searchParams.delete(name);
  history.replaceState(null, "", address);
  showAll();
}
const keepFilters = () => keep(FILTERS.map((name) => [name, filters[name].value]));

const asked = new URLSearchParams(location.search);
for (const name of ["model", "backend"]) filters[name].append(...options([...new Set(everyCell.map((cell) => cell[name]))]));
for (const name of FILTERS) {
  filters[name].value = asked.get(name) ?? "";
  if (filters[name].selectedIndex < 0) filters[name].value = ""; // the address is from another run
}
chooseVersions(asked.get("from"), asked.get("to"));
showAll();

byId("filters").addEventListener("input", keepFilters);
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("clear").addEventListener("click", () => {
  for (const name of FILTERS) filters[name].value = "";
  keepFilters();
});
byId("more-rows").addEventListener("click", () => showGrid(matchingCells(), Infinity));
byId("versions").addEventListener("change", () => {
  chooseVersions(fromVersion.value, toVersion.value);
  keep([["from", fromVersion.value], ["to", toVersion.value]]);
});
