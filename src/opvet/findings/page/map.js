// The map is one tab stop, and the arrow keys move within it.

const ROWS_IN_A_PAGE = 10;
const columns = all("#map thead th").map((heading) => heading.textContent);
const rows = all("#map tbody tr").map((node) => ({ node, subject: node.cells[0].textContent }));
const hint = one("#reason").textContent;
let tabStop = null;

for (const { node, subject } of rows) {
  columns.forEach((column, index) => {
    const cell = node.cells[index + 1];
    cell.setAttribute("aria-label", `${subject}, ${column}: ${cell.title}`);
  });
}

const placeOf = (cell) => ({ row: cell.parentNode.cells[0].textContent, column: columns[cell.cellIndex - 1] ?? "" });
const describe = (cell) => cell.getAttribute("aria-label") ?? cell.textContent;

// A view with no column has chosen the row's name.
function pickedCell(view) {
  return rows.find(({ subject }) => subject === view.row)?.node.cells[columns.indexOf(view.column) + 1] ?? null;
}

function showMap(view, picked, isWanted) {
  for (const { node, subject } of rows) {
    const hasStatus = () => {
      const cells = view.check ? [node.cells[columns.indexOf(view.check) + 1]] : [...node.cells];
      return cells.some((cell) => cell.classList.contains(view.status));
    };
    node.hidden = !node.contains(picked) && !(isWanted(subject) && (!view.status || hasStatus()));
  }
  one("#map [aria-selected]")?.removeAttribute("aria-selected");
  picked?.setAttribute("aria-selected", "true");
  const kept = tabStop?.parentNode.hidden ? null : tabStop;
  setTabStop(picked ?? kept ?? rows.find(({ node }) => !node.hidden)?.node.cells[0]);
  explain(picked ?? (document.activeElement === tabStop ? tabStop : null));
}

function explain(cell) {
  one("#reason").textContent = cell ? describe(cell) : hint;
}

function setTabStop(cell) {
  if (cell === tabStop) return;
  tabStop?.removeAttribute("tabindex");
  tabStop = cell;
  tabStop?.setAttribute("tabindex", "0");
}

// The headings stay at the top of the map, and must not cover the cell.
function reveal(cell) {
  one("#map .scroll").style.scrollPaddingBlock = `${one("#map thead").offsetHeight + 6}px 6px`;
  cell.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function focusCell(cell) {
  setTabStop(cell);
  cell.focus({ preventScroll: true });
  explain(cell);
  reveal(cell);
}

// The cell that a key leads to, or nothing for a key that does not move.
function cellAfter(cell, { key, ctrlKey }) {
  const shown = rows.map(({ node }) => node).filter((node) => !node.hidden);
  const [down, across] =
    {
      ArrowUp: [-1, 0],
      ArrowDown: [1, 0],
      ArrowLeft: [0, -1],
      ArrowRight: [0, 1],
      PageUp: [-ROWS_IN_A_PAGE, 0],
      PageDown: [ROWS_IN_A_PAGE, 0],
      Home: [ctrlKey ? -Infinity : 0, -Infinity],
      End: [ctrlKey ? Infinity : 0, Infinity],
    }[key] ?? [];
  if (down === undefined) return null;
  const nearest = (items, index) => items[Math.max(0, Math.min(index, items.length - 1))];
  return nearest(nearest(shown, shown.indexOf(cell.parentNode) + down).cells, cell.cellIndex + across);
}

function listenToMap(pick) {
  const body = one("#map tbody");
  body.addEventListener("focusin", (event) => explain(event.target));
  body.addEventListener("click", (event) => {
    const cell = event.target.closest("td, th");
    if (!cell) return;
    focusCell(cell);
    pick(cell);
  });
  body.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey) return; // with an arrow, these are Back and Forward
    const next = cellAfter(event.target, event);
    if (next) focusCell(next);
    else if (event.key === "Enter" || event.key === " ") pick(event.target);
    else if (event.key === "Escape") pick(null);
    else return;
    event.preventDefault();
  });
}
