// The mouse, fingers and keys on the map. `on` has point, pick, clear and showWhole; the first two get a spot on the fleet.

const CLICK_PIXELS = 6; // a press that moves further is a drag
const STEP_PIXELS = 40; // of an arrow key, or a node if that is more
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function followPointers(camera, on) {
  const { canvas } = camera, pressed = new Map(); // by pointer: where it is
  const spotOf = (event) => [event.offsetX, event.offsetY];
  let travelled = 0;

  // The middle of the pointers that are down, and the distance between the first two.
  function grip() {
    const [one, other = one] = pressed.values();
    return { x: (one[0] + other[0]) / 2, y: (one[1] + other[1]) / 2, width: Math.hypot(one[0] - other[0], one[1] - other[1]) };
  }

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    travelled = pressed.size ? Infinity : 0;
    pressed.set(event.pointerId, spotOf(event));
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!pressed.has(event.pointerId)) return on.point(...camera.toFleet(...spotOf(event)));
    const before = grip();
    pressed.set(event.pointerId, spotOf(event));
    const after = grip();
    travelled += Math.hypot(after.x - before.x, after.y - before.y);
    camera.pan(before.x - after.x, before.y - after.y);
    if (before.width && after.width) camera.zoom(after.width / before.width, ...camera.toFleet(after.x, after.y));
  });
  canvas.addEventListener("pointerup", (event) => {
    if (pressed.delete(event.pointerId) && travelled < CLICK_PIXELS) on.pick(...camera.toFleet(...spotOf(event)));
  });
  canvas.addEventListener("pointercancel", (event) => pressed.delete(event.pointerId));
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const rate = event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002; // a pinch on a touchpad comes with ctrlKey
    camera.zoom(Math.exp(-event.deltaY * rate), ...camera.toFleet(...spotOf(event)));
  }, { passive: false });
}

// Keys move a cursor, and the camera follows it. `nearest` gives the middle of the node that is nearest to a spot.
export function followKeys(camera, on, nearest) {
  const { canvas } = camera;
  let cursor = null;

  // Goes on across the gaps between racks, until it reaches another node or leaves the fleet.
  function step([right, down]) {
    const stride = Math.max(1, Math.round(STEP_PIXELS / camera.scale / 2));
    for (let far = stride; far <= stride + 12; far++) {
      const next = nearest(cursor[0] + right * far, cursor[1] + down * far);
      if ((next[0] - cursor[0]) * right + (next[1] - cursor[1]) * down > 0) return next;
    }
    return cursor;
  }

  function isInView([x, y]) {
    const [left, top] = camera.toFleet(0, 0), [right, bottom] = camera.toFleet(canvas.clientWidth, canvas.clientHeight);
    return x > left + 0.5 && x < right - 0.5 && y > top + 0.5 && y < bottom - 0.5;
  }

  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (!cursor || !isInView(cursor)) cursor = nearest(camera.x, camera.y);
    if (!cursor) return;
    if (event.key in ARROWS) cursor = step(ARROWS[event.key]);
    else if (event.key === "Enter" || event.key === " ") on.pick(...cursor);
    else if (event.key === "+" || event.key === "=") camera.zoom(2, ...cursor);
    else if (event.key === "-") camera.zoom(0.5, ...cursor);
    else if (event.key === "0") on.showWhole();
    else if (event.key === "Escape") on.clear();
    else return;
    event.preventDefault();
    if (!isInView(cursor)) camera.pan((cursor[0] - camera.x) * camera.scale, (cursor[1] - camera.y) * camera.scale);
    on.point(...cursor, { byKey: true });
  });
}
