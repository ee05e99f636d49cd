// The pictures and texts in `root` that reach outside the window, or outside a box that clips them.
(root, height) => {
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), range = new Range();
  const boxes = [...root.querySelectorAll("img, svg")].map((it) => [it, it.getBoundingClientRect()]);
  while (walker.nextNode()) {
    const text = walker.currentNode;
    range.selectNode(text);
    if (text.data.trim()) boxes.push([text.parentElement, range.getBoundingClientRect()]);
  }
  const isCut = ([element, box]) => {
    let right = innerWidth, bottom = height ?? Infinity;
    for (let outer = element; outer !== root; outer = outer.parentElement) {
      if (getComputedStyle(outer).overflowX === "visible") continue;
      right = Math.min(right, outer.getBoundingClientRect().right);
      bottom = Math.min(bottom, outer.getBoundingClientRect().bottom);
    }
    return box.width && (box.left < -1 || box.right > right + 2 || box.bottom > bottom + 2);
  };
  return boxes.filter(isCut).map(([element]) => element.outerHTML.slice(0, 150));
}
