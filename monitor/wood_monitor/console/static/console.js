// Reloading in place, and the keys for review. Every page also works without it.
"use strict";

const RELOAD_MS = 15_000;
const PATIENCE_MS = 10_000;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const regionsOf = (page) => all("[data-live]", page).map((region) => region.id).join();

// Only the regions marked as live are replaced, and they hold nothing that can be typed into.
function show(fresh) {
  if (regionsOf(fresh) !== regionsOf(document)) return location.reload();
  document.title = fresh.title;
  for (const region of all("[data-live]")) {
    const successor = fresh.getElementById(region.id);
    if (successor.innerHTML === region.innerHTML) continue;
    const loaded = new Map(all("img", region).filter((image) => image.naturalWidth).map((image) => [image.getAttribute("src"), image]));
    for (const image of all("img", successor)) {
      const same = loaded.get(image.getAttribute("src"));
      loaded.delete(image.getAttribute("src"));
      if (same) image.replaceWith(same);
    }
    region.replaceWith(successor);
  }
}

async function reload() {
  let problem = "";
  try {
    const answer = await fetch(location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE_MS) });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (answer.ok) show(fresh);
    else problem = fresh.getElementById("problem")?.textContent ?? `The answer was ${answer.status}.`;
  } catch {
    problem = "The monitor does not answer.";
  }
  const banner = document.getElementById("stale");
  banner.textContent = problem && `This page is out of date, and keeps trying. ${problem}`;
  banner.hidden = !problem;
  document.body.classList.toggle("stale", Boolean(problem));
  if (problem) document.title = "Out of date · wood-monitor";
  setTimeout(reload, RELOAD_MS);
}

function offerKeys(form) {
  const boxes = all("[type=checkbox]", form);
  const chooseAll = document.getElementById("choose-all");
  chooseAll.hidden = false;
  chooseAll.addEventListener("click", () => {
    const wanted = !boxes.every((box) => box.checked);
    for (const box of boxes) box.checked = wanted;
  });
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input:not([type=checkbox])")) return;
    const here = boxes.indexOf(document.activeElement);
    const columns = getComputedStyle(form.querySelector(".gallery")).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    const button = all("[data-key]", form).find((each) => each.dataset.key === event.key.toLowerCase());
    if (step) {
      const there = here < 0 ? 0 : Math.min(Math.max(here + step, 0), boxes.length - 1);
      const passed = boxes.slice(Math.max(Math.min(here, there), 0), Math.max(here, there) + 1);
      if (event.shiftKey) for (const box of passed) box.checked = true;
      boxes[there].focus();
    } else if (button) {
      if (button !== chooseAll && here >= 0 && !boxes.some((box) => box.checked)) boxes[here].checked = true;
      button.click();
    } else return;
    event.preventDefault();
  });
  form.addEventListener("submit", (event) => {
    if (!boxes.some((box) => box.checked)) return event.preventDefault();
    sessionStorage.place = boxes.findLastIndex((box) => box.checked) + 1;
  });
  boxes[sessionStorage.place]?.focus(); // After labelling, go on with the next one.
  delete sessionStorage.place;
}

if ("reloads" in document.body.dataset) setTimeout(reload, RELOAD_MS);
all("form.review").forEach(offerKeys);

// A double click's second request may reach another replica, which knows nothing of the first.
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.method !== "post") return;
  if (event.timeStamp - sentAt < 3000) event.preventDefault();
  else sentAt = event.timeStamp;
});
window.addEventListener("pageshow", (event) => event.persisted && location.reload());

const markMissing = (image) => (image.alt = "No picture: it is gone, has changed, or cannot be read now.");
document.addEventListener("error", (event) => event.target.matches?.("img") && markMissing(event.target), true);
all("img").filter((image) => image.complete && image.currentSrc && !image.naturalWidth).forEach(markMissing);
