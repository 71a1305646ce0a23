// Which part of the fleet the canvas shows. `scale` is CSS pixels for a node. gestures.js moves it.

const MOST = 220;

export class Camera {
  x = 0; y = 0; scale = 1; // x and y are of the canvas's middle
  whole = { x: 0, y: 0, w: 1, h: 1 };
  showsWhole = true;

  constructor(canvas, onMove) {
    this.canvas = canvas;
    this.onMove = onMove;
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

  // In CSS pixels.
  pan(right, down) {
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
