// Packs the blocks into slides of one size, which is then scaled to the window.
const ROOM = 488, SQUEEZE = 0.8, steps = [];
let at = 0;

const is = (block, ...kinds) => kinds.some((kind) => block?.classList.contains(kind));

function newSlide() {
  const slide = document.body.appendChild(document.createElement("section"));
  return slide.appendChild(document.createElement("div"));
}

function pack() {
  let page = newSlide();
  for (const block of [...document.querySelectorAll("main > .block")]) {
    const last = page.lastElementChild;
    const starts = is(block, "heading", "question") || /slide/.test(block.dataset.slide);
    if (last && starts && !is(last, "heading")) page = newSlide();
    page.append(block);
    // A result stays with its code, and a heading with what follows, if a smaller size allows it.
    const belongs = is(block, "output", "answer") && !is(last, "output") || is(last, "heading");
    if (page.children.length > 1 && page.offsetHeight > (belongs ? ROOM / SQUEEZE : ROOM)) {
      page = newSlide();
      if (belongs && last.previousElementSibling && last.offsetHeight < ROOM / 3) page.append(last);
      page.append(block);
    }
  }
  for (const page of document.querySelectorAll("section > div")) {
    for (const part of page.querySelectorAll("div")) part.style.overflow = "visible";
    const scale = Math.min(1, ROOM / page.offsetHeight, page.offsetWidth / page.scrollWidth);
    page.style.transform = `scale(${scale})`;
    // A result comes one key press after its code, so that the class can predict it.
    [...page.children].forEach((block, place) => {
      const waits = is(block, "output", "answer") || "hides" in block.dataset;
      if (!place || waits || block.dataset.slide === "fragment") steps.push([]);
      steps.at(-1).push(block);
    });
  }
}

function show(step) {
  at = Math.max(0, Math.min(steps.length - 1, step));
  const slides = [...document.querySelectorAll("section")], present = steps[at][0].closest("section");
  slides.forEach((slide) => slide.classList.toggle("present", slide === present));
  steps.forEach((blocks, n) => blocks.forEach((block) => block.classList.toggle("unseen", n > at)));
  document.querySelector("footer").textContent = `${slides.indexOf(present) + 1} / ${slides.length}`;
  history.replaceState(null, "", `#${at}`);
}

function fit() {
  document.body.style.setProperty("--scale", Math.min(innerWidth / 960, innerHeight / 540));
}

addEventListener("load", () => {
  pack();
  fit();
  show(Number(location.hash.slice(1)) || 0);
});
addEventListener("resize", fit);
addEventListener("keydown", (event) => {
  const forward = [" ", "ArrowRight", "ArrowDown", "PageDown"].includes(event.key);
  const back = ["ArrowLeft", "ArrowUp", "PageUp"].includes(event.key);
  if (forward || back) show(at + (back || event.shiftKey ? -1 : 1));
  if (event.key === "Home" || event.key === "End") show(event.key === "End" ? Infinity : 0);
});
addEventListener("click", (event) => {
  if (!event.target.closest("a[href], summary") && getSelection().isCollapsed) {
    show(at + (event.clientX < innerWidth / 5 ? -1 : 1));
  }
});
