// A view is all that the reader has chosen. The address holds it after the "#", which needs no server.

const MENUS = { impact: one("#impact"), family: one("#family"), check: one("#rule"), status: one("#status"), order: one("#order") };
const SEVERITIES = all("[name=severity]").map((box) => box.value);

// Anyone can write an address, so a value is only ever compared with what the page has, or shown as text.
function viewOf(fragment) {
  const given = new URLSearchParams(fragment.slice(1).replace(/^finding-/, "finding="));
  const view = {
    finding: given.get("finding") ?? "",
    search: (given.get("search") ?? "").slice(0, one("#search").maxLength),
    hide: SEVERITIES.filter((severity) => given.getAll("hide").includes(severity)),
    accepted: given.has("accepted") ? "1" : "",
    row: given.get("row") ?? "",
    column: given.get("column") ?? "",
    unfold: given.getAll("unfold"),
  };
  for (const [name, menu] of Object.entries(MENUS)) {
    view[name] = [...menu.options].find((option) => option.value === given.get(name))?.value ?? "";
  }
  return view;
}

function fragmentOf(view) {
  const pairs = Object.entries(view).flatMap(([name, values]) => [values].flat().map((value) => [name, value]));
  const text = new URLSearchParams(pairs.filter(([, value]) => value)).toString();
  return `#${text.replace(/^finding=/, "finding-")}`;
}

function readControls() {
  return {
    ...Object.fromEntries(Object.entries(MENUS).map(([name, menu]) => [name, menu.value])),
    search: one("#search").value,
    hide: all("[name=severity]:not(:checked)").map((box) => box.value),
    accepted: one("#accepted")?.checked ? "1" : "",
  };
}

function setControls(view) {
  for (const [name, menu] of Object.entries(MENUS)) menu.value = view[name];
  for (const box of all("[name=severity]")) box.checked = !view.hide.includes(box.value);
  for (const box of all("#accepted")) box.checked = Boolean(view.accepted);
  // Setting it while the reader types would break off an input method's composition.
  if (one("#search").value !== view.search) one("#search").value = view.search;
}
