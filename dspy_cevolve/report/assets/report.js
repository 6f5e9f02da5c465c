"use strict";

function showChoice() {
  const chosen = (name) => document.querySelector(`[name="${name}"]:checked`)?.value ?? "None";
  for (const part of document.querySelectorAll("[data-precision]")) {
    const { precision, way = chosen("way") } = part.dataset;
    part.hidden = precision !== chosen("precision") || way !== chosen("way");
  }
}

// Not every browser opens a closed section that a link leads into.
function reveal(id) {
  const target = document.getElementById(id);
  for (let part = target; part; part = part.parentElement) if (part.matches("details")) part.open = true;
  return target;
}

// Unlike navigator.clipboard, this also works in a notebook's frame.
function copy(button) {
  getSelection().selectAllChildren(button.closest(".copyable").querySelector("pre"));
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 3000);
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a"), mark = target.closest("[data-prompt]");
  if (link) reveal(link.hash.slice(1));
  else if (mark) location.hash = reveal(`prompt-${mark.dataset.prompt}`).id;
  else if (target.matches("[data-copy]")) copy(target);
});
document.addEventListener("change", showChoice);
addEventListener("pageshow", showChoice); // a reload keeps the choice
