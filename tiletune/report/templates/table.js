const table = document.getElementById("records");
const body = table.tBodies[0];
const allRows = [...body.rows];
const title = (row) => `${row.cells[0].textContent} ${row.cells[1].firstElementChild.textContent}`;
const deviceOf = (row) => row.cells[2].textContent;

function select(row) {
  body.querySelector(".selected")?.classList.remove("selected");
  row.classList.add("selected");
  document.getElementById("chosen").textContent = `${title(row)} on ${deviceOf(row)}`;
  document.getElementById("chosen-config").textContent = row.cells[1].lastElementChild.textContent;
  const own = charts[row.dataset.index];
  for (const [id, chart] of Object.entries({ map: heatMap, pipes: pipeBars, progress, agreement })) {
    draw(id, own[id] && chart(own[id]));
  }
  const peers = allRows.filter((other) => !other.hidden && deviceOf(other) === deviceOf(row));
  const plot = draw("roofline", roofline(deviceOf(row), peers, row));
  plot?.removeAllListeners("plotly_click");
  plot?.on("plotly_click", ({ points }) => {
    const clicked = allRows[points[0].customdata];
    if (!clicked) return;
    select(clicked);
    clicked.scrollIntoView({ block: "nearest" });
  });
}

function sortBy(heading) {
  const numeric = heading.classList.contains("number");
  const descending = heading.ariaSort ? heading.ariaSort === "ascending" : numeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const cell = (row) => row.cells[heading.cellIndex];
  const collator = new Intl.Collator("en", { numeric: true });
  const order = (a, b) =>
    numeric ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
  body.append(...[...allRows].sort((a, b) => (descending ? -1 : 1) * order(cell(a), cell(b))));
}

function filterBy(query) {
  // `m=16` should not find `m=160`, so a pair has to match whole.
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  for (const row of allRows) {
    const text = ` ${row.textContent.toLowerCase().replace(/\s+/g, " ")} `;
    row.hidden = !words.every((word) => text.includes(/=./.test(word) ? ` ${word} ` : word));
  }
  const shown = [...body.rows].filter((row) => !row.hidden);
  if (shown.length) select(shown.find((row) => row.classList.contains("selected")) ?? shown[0]);
}

table.tHead.addEventListener("click", ({ target }) => sortBy(target.closest("th")));
body.addEventListener("click", ({ target }) => select(target.closest("tr")));
body.addEventListener("keydown", ({ key, target }) => key === "Enter" && select(target));
document.getElementById("filter").addEventListener("input", ({ target }) => filterBy(target.value));
select(allRows[0]);
