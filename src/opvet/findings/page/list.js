// The findings, alone or in their families, and the gaps above them.

// A folded family shows its first finding in full, and the titles of this many more.
const TITLES_WHEN_FOLDED = 3;
const reproBlocks = JSON.parse(one("#repro-blocks").textContent);
const gaps = all("#gaps li").map((node) => ({ node, ...node.dataset, text: node.textContent.toLowerCase() }));
const cards = all("article").map((node) => {
  const { severity, impact, family } = node.dataset;
  const id = node.id.slice("finding-".length);
  const ids = [id, ...node.dataset.parts.split(" ")];
  const subjects = JSON.parse(node.dataset.subjects);
  const text = [node.textContent, ...ids, impact, ...subjects].join(" ").toLowerCase();
  const checks = JSON.parse(node.dataset.checks);
  return { node, id, ids, severity, impact, family, subjects, checks, text, accepted: "accepted" in node.dataset };
});

const share = (part, whole) => `${part.toLocaleString("en")} of ${whole.toLocaleString("en")}`;

// A link holds the id of a finding or of one of its parts, or a start that only one finding's ids have.
function linkedCard({ finding }) {
  const candidates = finding ? cards.filter(({ ids }) => ids.some((id) => id.startsWith(finding))) : [];
  return candidates.length === 1 ? candidates[0] : candidates.find(({ id }) => id === finding);
}

function showCards(view, shown, linked) {
  for (const card of cards) {
    card.node.classList.remove("brief");
    card.node.classList.toggle("linked", card === linked);
  }
  const groups = new Map();
  for (const card of shown) {
    const key = (view.order !== "rank" && card.family) || card;
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(card);
  }
  const nodes = document.createDocumentFragment();
  for (const members of groups.values()) {
    nodes.append(members.length > 1 ? familyNode(view, members, linked) : members[0].node);
  }
  one("#list").replaceChildren(nodes);
}

function familyNode(view, members, linked) {
  const name = members[0].family;
  const group = one("#family-group").content.firstElementChild.cloneNode(true);
  // A reader who asks for words, a family or a cell wants to see all that they hold.
  const canFold = !(view.search.trim() || view.family || view.row);
  const folded = canFold && !view.unfold.includes(name);
  for (const [index, card] of members.entries()) {
    const inFull = !folded || index === 0 || card === linked;
    card.node.classList.toggle("brief", !inFull);
    if (inFull || index <= TITLES_WHEN_FOLDED) group.append(card.node);
  }
  const listed = group.querySelectorAll("article").length;
  const size = listed < members.length ? share(listed, members.length) : listed;
  group.setAttribute("aria-label", name);
  group.querySelector("strong").textContent = name;
  group.querySelector(".heading span").textContent = `${size} findings in this family`;
  const button = group.querySelector(".fold");
  Object.assign(button, { value: name, hidden: !canFold, textContent: folded ? `Unfold all ${members.length}` : "Fold" });
  button.setAttribute("aria-expanded", !folded);
  return group;
}

// A gap with no subject, or no rule, holds for all of them.
function showGaps(matches, subject, rule) {
  if (!gaps.length) return;
  let shown = 0;
  for (const gap of gaps) {
    const wanted =
      matches(gap.text) && (!rule || ["", rule].includes(gap.rule)) && (!subject || ["", subject].includes(gap.subject));
    gap.node.hidden = !wanted;
    shown += wanted;
  }
  one("#gaps").hidden = !shown;
  one("#gaps output").value = `${share(shown, gaps.length)} gaps`;
}

function openGaps(open) {
  one("#gaps")?.toggleAttribute("open", open);
}

function fillRepro(details) {
  const script = details.dataset.repro.split(" ").map((number) => reproBlocks[number]).join("\n\n\n");
  details.querySelector("pre").textContent = script;
  details.querySelector("a").href = URL.createObjectURL(new Blob([script], { type: "text/x-python" }));
}

for (const details of all("[data-repro]")) {
  details.addEventListener("toggle", () => fillRepro(details), { once: true });
}
