// The address names the open cell, so that it can be linked to.
const dialog = byId("cell");
let details;

function showCell() {
  const id = location.hash.slice(1);
  if (!Object.hasOwn(cells, id)) return dialog.close();
  details ??= JSON.parse(byId("details").textContent);
  byId("cell-body").innerHTML = details[id]; // escaped when the page was written
  dialog.querySelector(".requirements")?.append(stacks[cells[id].stack]);
  if (!dialog.open) dialog.showModal();
}

async function copyRequirements(button) {
  const id = button.dataset.copy;
  try {
    await navigator.clipboard.writeText(stacks[cells[id].stack] + "\n");
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  } catch {
    // A page served without TLS has no clipboard.
    history.pushState(null, "", "#" + id);
    showCell();
    const listed = dialog.querySelector(".requirements");
    listed.parentElement.open = true;
    getSelection().selectAllChildren(listed);
  }
}

addEventListener("hashchange", showCell);
dialog.addEventListener("close", () => {
  if (!dialog.open && Object.hasOwn(cells, location.hash.slice(1))) history.replaceState(null, "", location.href.split("#")[0]);
});
addEventListener("click", ({ target }) => {
  if (target === dialog) dialog.close();
  if (target.dataset?.copy) copyRequirements(target);
});
showCell();
