// Copy buttons, tabs, filters and line breaks. A page is complete without them.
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

// As in `orch logs`, a comma ends a value only if another name follows.
const filterTerms = (text) =>
  text.toLowerCase().split(/,*(?:\s+|$)|,(?=[\w.-]+=)/).flatMap((term) => (term.includes("=") ? term : term.split(",")));

// An axis must have the whole value, so that seed=1 leaves out seed=10. Any other term is looked for anywhere.
function cellHas(cell, term) {
  const textOf = (selector) => cell.querySelector(selector)?.textContent.toLowerCase() ?? "";
  const label = ` ${textOf(".label")} `;
  const axis = term.match(/^[^=]+=(?=.)/)?.[0];
  const lead = axis && [" ", " pkg.", " env."].find((lead) => label.includes(lead + axis));
  return lead ? label.includes(`${lead}${term} `) : `${textOf("summary")} ${textOf(".reason")}`.includes(term);
}

function filterCells(input) {
  const terms = filterTerms(input.value);
  for (const cell of document.querySelectorAll("details.cell")) cell.hidden = !terms.every((term) => cellHas(cell, term));
  document.getElementById("no-match").hidden = Boolean(document.querySelector("details.cell:not([hidden])"));
}

// Only the reader knows where `orch ui` serves. Until then, links into MLflow lead to the field that asks.
function linkToMlflow(port) {
  for (const link of document.querySelectorAll("a[data-mlflow]")) {
    link.href = port.value && port.validity.valid ? `http://127.0.0.1:${port.valueAsNumber}${link.dataset.mlflow}` : "#mlflow";
  }
}

// A flag, a word with a version in it or, of a word too long for a phone, the version alone.
const VERSION = /((?<!\S)--[a-z-]{1,24}(?!\S)|(?<!\S)(?=\S{1,30}(?!\S))\S*\d\.\d\S*|\d{1,8}(?:\.\d{1,8}){1,4}[\w+]{0,10})/;

// In a column that is narrower than the word, it breaks after the axis.
function versionSpan(word) {
  const span = Object.assign(document.createElement("span"), { className: "version" });
  const cut = word.indexOf("=") + 1;
  span.append(...(cut ? [word.slice(0, cut), document.createElement("wbr"), word.slice(cut)] : [word]));
  return span;
}

function keepVersionsWhole(root) {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts) {
    if (text.parentElement.closest("script, noscript, .log, .number") || !VERSION.test(text.data)) continue;
    const holder = document.createElement("span"); // one item still, in a flex box or a grid
    holder.append(...text.data.split(VERSION).map((part, place) => (place % 2 ? versionSpan(part) : part)));
    text.replaceWith(holder);
  }
}
keepVersionsWhole(document.body);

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
document.addEventListener("input", ({ target }) => {
  if (target.matches("input.filter")) filterCells(target);
  if (target.matches("input.port")) linkToMlflow(target);
});
// A browser fills the field again when the reader comes back to the page.
addEventListener("pageshow", () => document.querySelectorAll("input.port").forEach(linkToMlflow));
