const CONTROLS = { responsive: true, displayModeBar: true, displaylogo: false };
CONTROLS.modeBarButtons = [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]];
const tooltip = document.getElementById("tooltip");

function draw() {
  const colour = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();
  const axis = { gridcolor: colour("--line"), zerolinecolor: colour("--line"), automargin: true };
  Object.assign(axis, { exponentformat: "none", separatethousands: true });
  const theme = { paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", xaxis: axis, yaxis: axis };
  theme.font = { color: colour("--quiet"), family: "system-ui, sans-serif" };
  theme.modebar = { bgcolor: "rgba(0,0,0,0)", color: colour("--quiet"), activecolor: colour("--text") };
  theme.dragmode = matchMedia("(pointer: coarse)").matches ? false : "zoom"; // a finger scrolls the page
  for (const [name, figure] of Object.entries(JSON.parse(document.getElementById("figures").textContent))) {
    const data = figure.data.map((trace) => ({ hoverinfo: "none", ...trace }));
    Plotly.newPlot(name, data, { ...figure.layout, template: { layout: theme } }, CONTROLS).then((chart) => {
      for (const event of ["plotly_hover", "plotly_click"]) chart.on(event, (found) => showTooltip(chart, found));
      chart.on("plotly_unhover", () => (tooltip.hidden = true));
    });
  }
}

// Plotly's own tooltips are cut off at the chart's edge. This one stays inside the window.
function showTooltip(chart, { points: [point] }) {
  const plain = (value) => (typeof value === "number" ? value.toLocaleString("en", { maximumSignificantDigits: 6 }) : value);
  const lines = [point.data.name, `${plain(point.x)}: ${plain(point.y)}`, point.text].filter(Boolean).join("<br>");
  tooltip.textContent = new DOMParser().parseFromString(lines.replaceAll("<br>", "\n"), "text/html").body.textContent;
  tooltip.hidden = false;
  tooltip.style.left = tooltip.style.top = 0;
  const box = chart.getBoundingClientRect();
  const inside = (wanted, size, room) => `${Math.max(4, Math.min(wanted, room - size - 4))}px`;
  tooltip.style.left = inside(box.left + point.bbox.x1 + 8, tooltip.offsetWidth, document.documentElement.clientWidth);
  tooltip.style.top = inside(box.top + point.bbox.y1 + 8, tooltip.offsetHeight, innerHeight);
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
addEventListener("scroll", () => (tooltip.hidden = true));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
for (const heading of document.querySelectorAll("#trials th")) heading.addEventListener("click", () => sortBy(heading));
// A picture that is wider than the window has its input in the middle.
addEventListener("load", () => {
  for (const box of document.querySelectorAll(".pictures .scroll")) box.scrollLeft = (box.scrollWidth - box.clientWidth) / 2;
});
