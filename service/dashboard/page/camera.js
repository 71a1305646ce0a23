// Which part of the fleet the canvas shows, and the mouse and keys that change it. `scale` is CSS pixels for a node.

const MOST = 220;

export class Camera {
  x = 0; y = 0; scale = 1; // x and y are of the canvas's middle
  whole = { x: 0, y: 0, w: 1, h: 1 };
  showsWhole = true;

  constructor(canvas, onMove, onPoint, onClick) {
    this.canvas = canvas;
    this.onMove = onMove;
    let dragged = null;
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      dragged = 0;
    });
    canvas.addEventListener("pointermove", (event) => {
      if (dragged === null) return onPoint(...this.toFleet(event.offsetX, event.offsetY));
      dragged += Math.hypot(event.movementX, event.movementY);
      this.#pan(-event.movementX, -event.movementY);
    });
    canvas.addEventListener("pointerup", (event) => {
      if (dragged !== null && dragged < 4 && event.button === 0) onClick(...this.toFleet(event.offsetX, event.offsetY));
      dragged = null;
    });
    canvas.addEventListener("pointercancel", () => (dragged = null));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), ...this.toFleet(event.offsetX, event.offsetY));
    }, { passive: false });
    canvas.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: [-80, 0], ArrowRight: [80, 0], ArrowUp: [0, -80], ArrowDown: [0, 80] }[event.key];
      if (step) this.#pan(...step);
      else if ("+=-".includes(event.key)) this.zoom(event.key === "-" ? 0.5 : 2);
      else if (event.key === "0") this.show(this.whole);
    });
  }

  toFleet(left, top) {
    return [this.x + (left - this.canvas.clientWidth / 2) / this.scale, this.y + (top - this.canvas.clientHeight / 2) / this.scale];
  }

  scaleFor(box) {
    return Math.min(this.canvas.clientWidth / (box.w * 1.03 + 2), this.canvas.clientHeight / (box.h * 1.05 + 2.5), MOST);
  }

  show(box) {
    this.#go(box.x + box.w / 2, box.y + box.h / 2 - 0.4, this.scaleFor(box));
    this.showsWhole = box === this.whole;
  }

  // The point given stays where it is.
  zoom(factor, x = this.x, y = this.y) {
    const scale = Math.min(Math.max(this.scale * factor, this.scaleFor(this.whole)), MOST);
    this.#go(x + ((this.x - x) * this.scale) / scale, y + ((this.y - y) * this.scale) / scale, scale);
  }

  #pan(right, down) {
    this.#go(this.x + right / this.scale, this.y + down / this.scale, this.scale);
  }

  #go(x, y, scale) {
    this.x = Math.min(Math.max(x, 0), this.whole.w);
    this.y = Math.min(Math.max(y, 0), this.whole.h);
    this.scale = Math.max(scale, 0.01);
    this.showsWhole = false;
    this.onMove();
  }
}
