// Reloading in place, the reader's time zone, and the keys for review. Every page also works without it.
"use strict";

const RELOAD_MS = 15_000;
const PATIENCE_MS = 10_000;
const PICTURE_RETRIES = 2;

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const regionsOf = (page) => all("[data-live]", page).map((region) => region.id).join();

function withLocalTimes(page) {
  for (const time of all("time[datetime]", page)) {
    const moment = new Date(time.dateTime);
    const zone = moment.toLocaleTimeString("en-GB", { timeZoneName: "short" }).split(" ").pop();
    time[time.title ? "title" : "textContent"] = `${moment.toLocaleString("sv-SE")} ${zone}`;
  }
  return page;
}

// The page that a request leads to. A failure is thrown with its cause in words.
async function ask(url, options) {
  const answer = await fetch(url, options).catch(() => Promise.reject(new Error("The monitor does not answer.")));
  const page = withLocalTimes(new DOMParser().parseFromString(await answer.text(), "text/html"));
  if (answer.ok) return page;
  throw new Error(page.getElementById("problem")?.textContent ?? `The answer was ${answer.status}.`);
}

function warn(words) {
  Object.assign(document.getElementById("stale"), { textContent: words, hidden: !words });
}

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
    const focused = all("a, button", region).find((each) => each === document.activeElement);
    region.replaceWith(successor);
    const isSame = (each) => each.href === focused.href && each.value === focused.value && each.closest("[id]").id === focused.closest("[id]").id;
    if (focused) all("a, button", successor).find(isSame)?.focus({ preventScroll: true });
  }
}

async function reload() {
  let problem = "";
  try {
    show(await ask(location.pathname + location.search, { signal: AbortSignal.timeout(PATIENCE_MS) }));
  } catch (error) {
    problem = error.message;
  }
  warn(problem && `This page is out of date, and keeps trying. ${problem}`);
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
  let finished; // The page's last, if it has just been labelled and there was none to move on to.
  form.addEventListener("focusout", () => (finished = null));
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
      if (event.repeat) return event.preventDefault(); // Or a key that is held would label the whole page.
      const isMeant = button !== chooseAll && here >= 0 && boxes[here] !== finished;
      if (isMeant && !boxes.some((box) => box.checked)) boxes[here].checked = true;
      button.click();
    } else return;
    event.preventDefault();
  });
  // Labels are saved behind the scenes and in order, so that no key is lost or reaches another record meanwhile.
  let saving = Promise.resolve();
  const tagOf = (box) => box.closest(".choice").querySelector(".saved");
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const chosen = boxes.filter((box) => box.checked);
    if (!chosen.length) return form.ariaBusy || warn("Choose some pictures first.");
    const body = new URLSearchParams(new FormData(form, event.submitter));
    if (!boxes.some((box) => !box.checked && tagOf(box).textContent === "Not saved")) warn("");
    form.elements.why.value = "";
    for (const box of chosen) [box.checked, tagOf(box).textContent] = [false, "Saving…"];
    (boxes[boxes.indexOf(chosen.at(-1)) + 1] ?? chosen.at(-1)).focus();
    finished = chosen.at(-1);
    const own = (saving = saving.then(() => save(body, chosen)).then(() => own === saving && (form.ariaBusy = null)));
    form.ariaBusy = "true";
  });
  async function save(body, chosen) {
    try {
      const fresh = await ask(form.action, { method: "post", body });
      const known = fresh.querySelector("main .notice.bad") ? [] : all("[name=record]", fresh);
      const successors = new Map(known.map((box) => [box.value, tagOf(box).childNodes]));
      for (const box of chosen) tagOf(box).replaceChildren(...(successors.get(box.value) ?? ["Saved"]));
      document.getElementById("progress").textContent = fresh.getElementById("progress").textContent;
    } catch (error) {
      for (const box of chosen) tagOf(box).textContent = "Not saved";
      warn(`A label may not have been saved. ${error.message}`);
    }
  }
  window.addEventListener("beforeunload", (event) => form.ariaBusy && event.preventDefault());
}

withLocalTimes(document);
document.querySelector("input[autofocus]")?.select();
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

// A busy monitor may only have been slow.
function markMissing(image) {
  image.alt = "No picture: it is gone, has changed, or cannot be read now.";
  if ((image.tries = (image.tries ?? 0) + 1) > PICTURE_RETRIES) return;
  setTimeout(() => image.setAttribute("src", image.getAttribute("src")), 3000 * image.tries);
}
document.addEventListener("error", (event) => event.target.matches?.("img") && markMissing(event.target), true);
all("img").filter((image) => image.complete && image.currentSrc && !image.naturalWidth).forEach(markMissing);
