"use strict";
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

const columns = all("#map thead th").map((heading) => heading.textContent);
const rows = all("#map tbody tr").map((node) => ({ node, subject: node.cells[0].textContent }));
const cards = all("article").map((node) => {
  const subjects = JSON.parse(node.dataset.subjects);
  return { node, subjects, text: [node.textContent, ...subjects].join(" ").toLowerCase() };
});
const gaps = all("#gaps li");
const reproBlocks = JSON.parse(one("#repro-blocks").textContent);
let picked = null; // the chosen row or cell of the map: { node, subject, rule }

function update() {
  const words = one("#search").value.toLowerCase().split(/\s+/);
  const matches = (text) => words.every((word) => text.includes(word));
  const severities = all("[name=severity]:checked").map((box) => box.value);
  const withAccepted = one("#accepted")?.checked || picked;
  const rule = one("#rule").value;
  const found = new Set();
  let shown = 0;
  for (const { node, subjects, text } of cards) {
    if (matches(text)) subjects.forEach((subject) => found.add(subject));
    node.hidden = !(
      matches(text) &&
      severities.includes(node.className) &&
      (withAccepted || !("accepted" in node.dataset)) &&
      ["", node.dataset.rule].includes(picked?.rule || rule) &&
      (!picked || subjects.includes(picked.subject))
    );
    shown += !node.hidden;
  }
  if (gaps.length) updateGaps(matches, picked?.rule || rule);
  const status = one("#status").value;
  for (const { node, subject } of rows) {
    const cells = rule ? [node.cells[columns.indexOf(rule) + 1]] : [...node.cells];
    const named = found.has(subject) || matches(subject.toLowerCase());
    node.hidden = !named || (status !== "" && !cells.some((cell) => cell.classList.contains(status)));
  }
  one("#count").value = cards.length ? `${shown} of ${cards.length} findings` : "No findings";
  one("#picked").textContent = picked ? [picked.subject, picked.rule, picked.node.title].filter(Boolean).join(" \u00b7 ") : "";
  one("#clear").hidden = !picked;
}

// A gap with no subject, or no rule, holds for all of them.
function updateGaps(matches, rule) {
  for (const node of gaps) {
    node.hidden = !(
      matches(node.textContent.toLowerCase()) &&
      (!rule || ["", rule].includes(node.dataset.rule)) &&
      (!picked || ["", picked.subject].includes(node.dataset.subject))
    );
  }
  const shown = gaps.filter((node) => !node.hidden).length;
  one("#gaps").hidden = !shown;
  one("#gaps output").value = `${shown} of ${gaps.length} gaps`;
  if (picked) one("#gaps").open = true;
}

function pick(node) {
  picked?.node.classList.remove("picked");
  const same = !node || node === picked?.node;
  picked = same ? null : { node, subject: node.parentNode.cells[0].textContent, rule: columns[node.cellIndex - 1] };
  picked?.node.classList.add("picked");
  update();
  one("#findings .scroll").scrollTop = 0;
}

function fillRepro(details) {
  const script = details.dataset.repro.split(" ").map((number) => reproBlocks[number]).join("\n\n\n");
  details.querySelector("pre").textContent = script;
  details.querySelector("a").href = URL.createObjectURL(new Blob([script], { type: "text/x-python" }));
}

document.addEventListener("input", update);
one("#map tbody").addEventListener("click", (event) => pick(event.target.closest("td, th")));
one("#to-gaps")?.addEventListener("click", () => {
  pick(null);
  one("#gaps").open = true;
});
one("#clear").addEventListener("click", () => pick(null));
for (const details of all("[data-repro]")) {
  details.addEventListener("toggle", () => fillRepro(details), { once: true });
}
const linked = document.getElementById(location.hash.slice(1));
if (linked?.matches("[data-accepted]")) one("#accepted").checked = true;
update();
