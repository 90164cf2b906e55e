// A header sticks to the nearest box that scrolls. Where that is the grid's frame, it is told how far the page has moved.
addEventListener("scroll", () => {
  const frame = grid.parentElement, scrollsItself = getComputedStyle(frame).overflowX === "auto";
  const pastTheTop = scrollsItself ? Math.max(0, -frame.getBoundingClientRect().top - frame.clientTop) : 0;
  grid.tHead.style.setProperty("--past-the-top", `${pastTheTop}px`);
}, { passive: true });
