// Copy buttons, tabs and filters. A page is complete without them.
"use strict";

document.body.classList.add("scripted");

async function copyCommand(button) {
  const code = button.parentElement.querySelector("code");
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // A sandboxed frame, such as MLflow's artifact view, has no clipboard.
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function showTab(chosen) {
  for (const tab of chosen.parentElement.querySelectorAll("button")) {
    tab.setAttribute("aria-pressed", tab === chosen);
    document.getElementById(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
}

function filterRows(input) {
  const words = input.value.toLowerCase().split(/\s+/);
  for (const row of document.getElementById(input.getAttribute("aria-controls")).querySelectorAll("details")) {
    const text = row.querySelector("summary").textContent.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
  document.getElementById("no-match").hidden = Boolean(document.querySelector("details.cell:not([hidden])"));
}

function toggleMetric(button) {
  const shown = button.ariaPressed !== "true";
  button.ariaPressed = shown;
  for (const figure of document.querySelectorAll(`figure[data-metric="${button.dataset.metric}"]`)) figure.hidden = !shown;
}

// MLflow shows a page in a sandboxed frame, where following any link blanks the pane.
function followInFrame(link, event) {
  event.preventDefault();
  const address = link.getAttribute("href");
  if (address.startsWith("#")) return document.getElementById(address.slice(1))?.scrollIntoView();
  const shown = Object.assign(document.createElement("code"), { textContent: address });
  link.replaceWith("This frame can't open links. Copy this into a new tab: ", shown);
  getSelection().selectAllChildren(shown);
}

function markScrolling() {
  for (const box of document.querySelectorAll(".scroll")) box.classList.toggle("overflows", box.scrollWidth > box.clientWidth + 1);
}
new ResizeObserver(markScrolling).observe(document.body);

document.addEventListener("click", (event) => {
  const { target } = event;
  if (window.top !== window && target.closest("a[href]")) followInFrame(target.closest("a[href]"), event);
  if (target.matches(".metrics button")) toggleMetric(target);
  if (target.matches("button.copy")) copyCommand(target);
  if (target.matches(".tabs button")) showTab(target);
});
document.addEventListener("input", ({ target }) => target.matches("input.filter") && filterRows(target));
