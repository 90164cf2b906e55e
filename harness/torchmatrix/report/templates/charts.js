const MOST_CHARTS = 8, MOST_BARS = 60;

function chart(model, timed, open) {
  const shown = [...groupBy(timed, (cell) => cell.line).values()].flat().slice(0, MOST_BARS);
  const low = Math.floor(Math.log10(Math.min(...shown.map((cell) => cell.ms[0]))));
  const high = Math.floor(Math.log10(Math.max(...shown.map((cell) => cell.ms[2])))) + 1;
  const place = (ms) => (100 * (Math.log10(ms) - low)) / (high - low);
  const at = (tag, ms, ...children) => element(tag, { style: `left:${place(ms)}%` }, ...children);
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  const track = (...children) => element("div", { className: "track", ariaHidden: "true" }, ...children);
  const bars = shown.flatMap((cell) => {
    const [fast, median, slow] = cell.ms, spread = at("i", fast);
    spread.style.width = `${place(slow) - place(fast)}%`;
    return [
      linkTo(cell, `${cell.backend}, ${versionsOf(cell)}`),
      track(...ticks.map((ms) => at("u", ms)), spread, at("b", median)),
      element("span", { className: "detail" }, `${duration(median)} (${duration(fast)} to ${duration(slow)})`),
    ];
  });
  const scale = [element("span"), track(...ticks.map((ms) => at("span", ms, duration(ms)))), element("span")];
  return element("details", { open }, element("summary", {}, model), element("div", { className: "chart" }, ...bars, ...scale),
    timed.length > MOST_BARS ? muted(`These are the first ${MOST_BARS}. Filter to see others.`) : "");
}

function showCharts(matching) {
  const models = [...groupBy([...matching].filter((cell) => cell.ms), (cell) => cell.model)];
  byId("charts").replaceChildren(
    muted(models.length ? "The median call, and from the 10th to the 95th percentile, on a logarithmic scale." : "No cell that matches the filters was timed."),
    ...models.slice(0, MOST_CHARTS).map(([model, timed], place) => chart(model, timed, !place)),
    models.length > MOST_CHARTS ? muted(`These are the first ${MOST_CHARTS} of ${models.length} models. Filter to see others.`) : "");
}
