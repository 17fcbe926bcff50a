const config = {
  font: "system-ui, sans-serif",
  autosize: { resize: true },
  title: { fontSize: 13, offset: 10 },
  axis: { labelFontSize: 11, titleFontSize: 12, titleFontWeight: "normal", gridColor: "#eee" },
  legend: { labelFontSize: 11, titleFontSize: 12, titleFontWeight: "normal" },
  header: { labelFontSize: 12 },
};

// A datum's choose_NAME sets the control NAME, to which the charts are bound.
function choose(_, item) {
  for (const [field, value] of Object.entries(item?.datum ?? {})) {
    const control = field.startsWith("choose_") && document.getElementById(field.slice(7));
    if (control) {
      control.value = value;
      control.dispatchEvent(new Event("input"));
    }
  }
}

function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const sign = heading.ariaSort === "descending" ? 1 : -1;
  const text = (row) => row.cells[heading.cellIndex].firstChild?.textContent ?? "";
  const value = (row) => Number(text(row).replace(/^~|[± ].*/g, "") || NaN);
  const order = (a, b) =>
    isNaN(value(a)) - isNaN(value(b)) ||
    sign * (value(a) - value(b) || text(a).localeCompare(text(b), "en", { numeric: true }));
  body.append(...[...body.rows].sort(order));
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
}

for (const heading of document.querySelectorAll(".sortable th")) heading.onclick = () => sortBy(heading);
for (const figure of document.querySelectorAll("figure")) {
  const options = { mode: "vega-lite", renderer: "svg", actions: false, config };
  const { view } = await vegaEmbed(figure, JSON.parse(figure.textContent), options);
  view.addEventListener("click", choose);
}
document.body.dataset.drawn = "";
