const OVERFLOW_TOLERANCE_PIXELS = 4; // empirical

/** Return whether the content of `element` is wider than its visible area. */
function overflowsHorizontally(element) {
  return element.scrollWidth > element.clientWidth + OVERFLOW_TOLERANCE_PIXELS;
}

/** Put a hint above each formula or table that needs horizontal scrolling, and remove old hints. */
function updateSwipeHints() {
  document.querySelectorAll(".swipe").forEach((hint) => hint.remove());
  for (const element of document.querySelectorAll("article :is(div.math, table)")) {
    const boxes = [element, element.parentElement, ...element.querySelectorAll("mjx-container")];
    if (!boxes.some(overflowsHorizontally)) continue;
    const hint = document.createElement("div");
    hint.className = "swipe";
    hint.textContent = "Swipe for the rest →";
    const scrollContainer = element.closest(".pst-scrollable-table-container") ?? element;
    scrollContainer.before(hint);
  }
}

window.addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  updateSwipeHints();
  window.addEventListener("resize", updateSwipeHints);
  // The toggle event of a <details> element does not bubble, so it must be captured.
  document.addEventListener("toggle", updateSwipeHints, { capture: true });
});
