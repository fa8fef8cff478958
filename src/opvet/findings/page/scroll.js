// Where the reader is in the page, kept across a redraw and given back by Back.

const listScroller = one("#findings .scroll");
const scrollers = [document.scrollingElement, one("#map .scroll"), listScroller];
const topOf = (node) => node.getBoundingClientRect().top;
let pendingFrame = 0;

// Cards have estimated heights until a frame has drawn them, so this is done again after that frame.
function scrollSoThat(node, top) {
  const align = () => {
    // In a narrow window it is the whole page that scrolls.
    for (const scroller of [listScroller, document.scrollingElement]) scroller.scrollTop += topOf(node) - top;
  };
  align();
  pendingFrame = requestAnimationFrame(() => (pendingFrame = requestAnimationFrame(align)));
}

function stopScrolling() {
  cancelAnimationFrame(pendingFrame);
}

function readingPlace() {
  const edge = Math.max(topOf(listScroller), 0);
  const card = all("article").find((node) => node.getBoundingClientRect().bottom > edge);
  return {
    offsets: scrollers.map((node) => node.scrollTop),
    card,
    cardTop: card && topOf(card),
    gapsOpen: one("#gaps")?.open,
  };
}

function returnTo({ offsets, card, cardTop, gapsOpen }) {
  openGaps(gapsOpen);
  scrollers.forEach((node, index) => (node.scrollTop = offsets[index]));
  if (card) scrollSoThat(card, cardTop);
}
