function draw() {
  const colour = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();
  const axis = { gridcolor: colour("--line"), zerolinecolor: colour("--line"), automargin: true, fixedrange: true };
  const theme = { paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", xaxis: axis, yaxis: axis };
  theme.font = { color: colour("--quiet"), family: "system-ui, sans-serif" };
  for (const [name, figure] of Object.entries(JSON.parse(document.getElementById("figures").textContent))) {
    const layout = { ...figure.layout, template: { layout: theme } };
    Plotly.newPlot(name, figure.data, layout, { responsive: true, displayModeBar: false });
  }
}

function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = heading.closest("table").tBodies[0];
  const compare = (a, b) => {
    if (a.dataset.value === undefined) return sign * a.textContent.localeCompare(b.textContent);
    return !a.dataset.value - !b.dataset.value || sign * (a.dataset.value - b.dataset.value); // empty cells go last
  };
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[heading.cellIndex], b.cells[heading.cellIndex])));
}

draw();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
for (const heading of document.querySelectorAll("#trials th")) heading.addEventListener("click", () => sortBy(heading));
