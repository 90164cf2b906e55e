const MOST_COMPARED = 200;
const OUTCOMES = {
  broke: "broke", changed: "fails differently", "less-accurate": "less accurate", larger: "larger",
  "more-memory": "more memory", unknown: "cannot be compared", fixed: "fixed", same: "the same",
};
const { from: fromVersion, to: toVersion } = byId("versions").elements;
const axisOf = (version) => Object.keys(axes).find((axis) => axes[axis].includes(version));
const options = (labels) => labels.map((label) => new Option(label, label));

function chooseVersions(from, to) {
  const usual = Object.values(axes)[0];
  if (!usual) return;
  fromVersion.replaceChildren(...options(Object.values(axes).flat()));
  fromVersion.value = axisOf(from) ? from : usual.at(-2);
  const others = axes[axisOf(fromVersion.value)].filter((version) => version !== fromVersion.value);
  toVersion.replaceChildren(...options(others));
  toVersion.value = others.includes(to) ? to : others.at(-1);
}

function outcomeOf(before, after) {
  if (!before || !after) return "unknown";
  if (before.failed && after.failed && before.cause === after.cause) return "same";
  const works = before.status === after.status && ["pass", "converted"].includes(after.status);
  return after.regressions[before.id] ?? kinds[before.shape][after.shape] ?? (works ? "same" : "unknown");
}

function pairsOf(line, axis) {
  const [olds, news] = [fromVersion, toVersion].map(({ value }) => line.filter((cell) => cell.versions[axis] === value));
  const inStep = (one, other) =>
    Object.entries(one.versions).every(([name, version]) => name === axis || (other.versions[name] ?? version) === version);
  const pairs = olds.flatMap((old) => news.filter((cell) => inStep(old, cell)).map((cell) => [old, cell]));
  const paired = new Set(pairs.flat()), alone = (side) => side.filter((cell) => !paired.has(cell));
  return [...pairs, ...alone(olds).map((old) => [old, null]), ...alone(news).map((cell) => [null, cell])];
}

function packageDifferences(before, after) {
  const [was, now] = [before, after].map((cell) => new Map(stacks[cell.stack].split("\n").map((line) => line.replace("# Python ", "python==").split("=="))));
  const names = [...new Set([...was.keys(), ...now.keys()])].filter((name) => was.get(name) !== now.get(name));
  const lines = names.map((name) => element("div", {}, `${name} ${was.get(name) ?? "absent"} → ${now.get(name) ?? "absent"}`));
  return element("details", {}, element("summary", {}, counted(names.length, "package")), ...lines);
}

function comparisonRow({ before, after, outcome }, axis) {
  const any = after ?? before;
  const level = Object.entries(any.versions).flatMap(([name, version]) => (name === axis ? [] : [version]));
  const side = (cell) => cell
    ? element("td", { className: cell.status }, linkTo(cell, element("span", { className: "status" }, `${symbols[cell.status]} ${cell.status}`)), cell.ms ? ` ${duration(cell.ms[1])}` : "")
    : element("td", { className: "muted" }, "not run");
  return element("tr", {},
    element("th", { scope: "row" }, [`${any.model} on ${any.backend}`, ...level].join(", ")),
    element("td", { className: outcome }, element("span", { className: "status" }, OUTCOMES[outcome])),
    side(before), side(after),
    element("td", {}, before && after && stacks[before.stack] && stacks[after.stack] ? packageDifferences(before, after) : ""));
}

// A pair is shown if the filters match either side.
function showComparison(all, matching) {
  const axis = axisOf(fromVersion.value), order = Object.keys(OUTCOMES);
  byId("versions").hidden = !axis;
  if (!axis) return byId("comparison").replaceChildren(muted("This run has only one version of each package."));
  const rows = [...groupBy(all, (cell) => cell.line).values()]
    .flatMap((line) => pairsOf(line, axis))
    .filter((pair) => pair.some((cell) => matching.has(cell)))
    .map(([before, after]) => ({ before, after, outcome: outcomeOf(before, after) }))
    .sort((one, other) => order.indexOf(one.outcome) - order.indexOf(other.outcome));
  const tally = [...groupBy(rows, (row) => row.outcome)].map(([outcome, some]) => `${some.length} ${OUTCOMES[outcome]}`);
  const headings = ["Cell", "Outcome", fromVersion.value, toVersion.value, "What differs"].map((text) => element("th", { scope: "col" }, text));
  const table = (some) => element("div", { className: "scroll" }, element("table", { className: "listing" },
    element("thead", {}, element("tr", {}, ...headings.map((heading) => heading.cloneNode(true)))),
    element("tbody", {}, ...some.slice(0, MOST_COMPARED).map((row) => comparisonRow(row, axis)))),
    some.length > MOST_COMPARED ? muted(`These are the first ${MOST_COMPARED}. Filter to see others.`) : "");
  const [same, differing] = [true, false].map((wanted) => rows.filter((row) => (row.outcome === "same") === wanted));
  const folded = element("details", {}, element("summary", {}, `The ${counted(same.length, "pair")} with the same outcome`));
  folded.addEventListener("toggle", () => folded.append(table(same)), { once: true });
  byId("comparison").replaceChildren(
    element("p", { role: "status" }, `${tally.join(", ") || "No cell matches the filters"}.`),
    differing.length ? table(differing) : "", same.length ? folded : "");
}
