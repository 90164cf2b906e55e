// The address names the open cell, so that it can be linked to.
const dialog = byId("cell");
let dialogs;

function idInAddress() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1); // a stray percent sign
  }
}
const addressNamesACell = () => idInAddress() !== "" && !byId(idInAddress());

function showCell() {
  if (!addressNamesACell()) return dialog.close();
  const id = idInAddress(), body = byId("cell-body");
  dialogs ??= readJson("dialogs");
  if (Object.hasOwn(dialogs.byCell, id)) {
    body.innerHTML = dialogs.byCell[id].map((line) => dialogs.lines[line]).join("\n"); // escaped when the page was written
  } else {
    body.replaceChildren(
      element("h2", { id: "cell-title" }, "This report has no such cell"),
      element("p", {}, element("code", {}, id)),
      muted("The link is probably from another run. A cell gets a new address when its versions change, so search for its model."));
  }
  if (!dialog.open) dialog.showModal();
  dialog.firstElementChild.scrollTop = 0;
}

addEventListener("hashchange", showCell);
addEventListener("popstate", showCell);
dialog.addEventListener("close", () => {
  if (!dialog.open && addressNamesACell()) history.pushState(null, "", location.href.split("#")[0]);
});

// A click beside it closes it. A drag across its edge does not, and the second half of the
// double click that opened it does nothing at all.
let pressedBeside = false, releasedBeside = false, firstClickWasInside = false;
addEventListener("pointerdown", ({ target }) => (pressedBeside = target === dialog));
addEventListener("pointerup", ({ target }) => (releasedBeside = target === dialog));
addEventListener("mousedown", (event) => {
  if (event.detail === 1) firstClickWasInside = dialog.contains(event.target);
  else if (dialog.open && !firstClickWasInside) event.preventDefault();
});
dialog.addEventListener("click", (event) => {
  if (event.detail > 1 && !firstClickWasInside) {
    event.preventDefault();
    event.stopPropagation();
  } else if (event.target === dialog && pressedBeside && releasedBeside) {
    dialog.close();
  }
});
showCell();
