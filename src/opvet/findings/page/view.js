// Each choice makes a new view, and the page is drawn from the view alone.

const WHOLE = viewOf("");
const VISITED = "visited"; // marks an entry of the history, to tell Back from a pasted link
const placesLeft = new Map(); // a view's fragment: where the reader was on leaving it
let current = WHOLE;
let isTyping = false;

function show(view) {
  const picked = pickedCell(view);
  const place = picked ? placeOf(picked) : { row: "", column: "" };
  if (picked !== pickedCell(current)) openGaps(Boolean(picked) || !cards.length);
  current = view = { ...view, ...place };
  const words = view.search.toLowerCase().split(/\s+/);
  const matches = (text) => words.every((word) => text.includes(word));
  const check = view.column || view.check;
  const isOfKind = (card) => ["", card.impact].includes(view.impact) && ["", card.family].includes(view.family);
  const isInCheck = (card) => !check || card.checks.includes(check);
  // A finding's APIs and checks also cross in cells that did not fail.
  const isPicked = (card) => card.subjects.includes(view.row) && (!view.column || picked.matches(".failed"));
  const isOffered = (card) => (picked ? isPicked(card) : view.accepted || !card.accepted);
  const isSought = (card) => isOfKind(card) && matches(card.text);

  const linked = linkedCard(view);
  const candidates = cards.filter((card) => isInCheck(card) && isOffered(card));
  const passing = new Set(candidates.filter((card) => isSought(card) && !view.hide.includes(card.severity)));
  const shown = cards.filter((card) => passing.has(card) || card === linked);

  const found = new Set(cards.filter(isSought).flatMap((card) => card.subjects));
  const byName = !view.impact && !view.family;
  setControls(view);
  showMap(view, picked, (subject) => found.has(subject) || (byName && matches(subject.toLowerCase())));
  showCards(view, shown, linked);
  showGaps(matches, view.row, check);

  one("#count").value = cards.length ? `${share(shown.length, cards.length)} findings` : "No findings";
  one("#picked").value = picked ? describe(picked) : "";
  one("#clear").hidden = fragmentOf({ ...view, finding: "", order: "", unfold: [] }) === "#";
  one("#notice").textContent = notice(view, linked, candidates.length - passing.size);
}

function notice(view, linked, filteredOut) {
  if (view.finding && !linked) return "The link names no single finding of this report.";
  if (view.row && filteredOut) return `The filters hide ${filteredOut} of the findings here.`;
  return "";
}

function leave() {
  stopScrolling();
  placesLeft.set(fragmentOf(current), readingPlace());
}

// The keystrokes of one search share an entry in the history.
function go(changes, { typed = false } = {}) {
  const before = fragmentOf(current);
  leave();
  show({ ...current, finding: "", ...changes });
  const fragment = fragmentOf(current);
  if (fragment === before) return;
  history[typed && isTyping ? "replaceState" : "pushState"](VISITED, "", fragment);
  isTyping = typed;
}

function filter(changes, options) {
  go(changes, options);
  listScroller.scrollTop = 0;
}

function followAddress() {
  isTyping = false;
  show(viewOf(location.hash));
  const left = history.state === VISITED && placesLeft.get(fragmentOf(current));
  history.replaceState(VISITED, "");
  if (left) return returnTo(left);
  const picked = pickedCell(current);
  const linked = linkedCard(current);
  listScroller.scrollTop = 0;
  if (picked) reveal(picked);
  linked?.node.scrollIntoView();
  linked?.node.focus({ preventScroll: true });
}

function onListClick(event) {
  const link = event.target.closest("h2 a");
  const button = event.target.closest("button");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    // The link's own address has no filters, for sharing. A click here keeps them.
    event.preventDefault();
    const card = cards.find(({ node }) => node.contains(link));
    const top = topOf(card.node);
    go({ finding: card.id });
    link.focus({ preventScroll: true });
    scrollSoThat(card.node, top);
  } else if (button?.matches(".fold")) {
    const top = topOf(button);
    const others = current.unfold.filter((name) => name !== button.value);
    go({ unfold: current.unfold.includes(button.value) ? others : [...others, button.value] });
    const redrawn = all(".fold").find(({ value }) => value === button.value);
    redrawn.focus({ preventScroll: true });
    scrollSoThat(redrawn, top);
  } else if (button) {
    filter({ family: button.value, row: "" });
    one("#family").focus();
  }
}

document.addEventListener("input", (event) => filter(readControls(), { typed: event.target.id === "search" }));
one("#search").addEventListener("change", () => (isTyping = false));
one("#list").addEventListener("click", onListClick);
one("#clear").addEventListener("click", () => filter({ ...WHOLE, order: current.order }));
one("#to-gaps")?.addEventListener("click", (event) => {
  event.preventDefault();
  filter({ ...WHOLE, order: current.order });
  openGaps(true);
  one("#gaps summary").focus();
});
listenToMap((cell) => filter(cell && cell !== pickedCell(current) ? placeOf(cell) : { row: "" }));
// This fires for Back and Forward, and for an address that is pasted into the open tab.
addEventListener("popstate", () => {
  leave();
  followAddress();
});
history.scrollRestoration = "manual";
followAddress();
