"use strict";
const picker = document.getElementById("picker");

function show(index) {
  const record = document.getElementById(`record-${index}`);
  if (!record) return;
  picker.value = index;
  document.getElementById("individual").replaceChildren(record.content.cloneNode(true));
  for (const mark of document.querySelectorAll(".chosen")) mark.classList.remove("chosen");
  for (const mark of document.querySelectorAll(`#individual-${index}, #point-${index}`)) mark.classList.add("chosen");
}

// Unlike navigator.clipboard, this also works in a notebook's frame.
function copy(button) {
  const text = button.closest(".copyable").querySelector("pre");
  getSelection().selectAllChildren(text);
  button.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  setTimeout(() => (button.textContent = "Copy"), 3000);
}

document.addEventListener("click", (event) => {
  const mark = event.target.closest('[id^="individual-"], [id^="point-"]');
  const button = event.target.closest("[data-show], [data-step]");
  const link = event.target.closest("nav a");
  if (event.target.matches("[data-copy]")) {
    copy(event.target);
  } else if (mark) {
    show(mark.id.split("-")[1]);
    if (!mark.closest("#lineage")) document.getElementById("individual").scrollIntoView({ block: "nearest" });
  } else if (button?.dataset.step) {
    show(Number(picker.value) + Number(button.dataset.step));
  } else if (button) {
    show(button.dataset.show);
    if (!button.closest("#lineage")) document.getElementById("lineage").scrollIntoView();
  } else if (link) {
    // In a notebook's frame, following "#part" would load the notebook itself.
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  }
});

if (picker) {
  picker.addEventListener("change", () => show(picker.value));
  show(picker.value);
}
