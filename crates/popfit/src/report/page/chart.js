// The picture: the curve of live bytes above the map of buffers, over one axis of steps.

const MARGIN = { left: 96, right: 20, top: 22, bottom: 36 };
const GAP_BELOW_CURVE = 18;
const NARROWEST = { moments: 3, bytes: 64 };
const EVERYTHING = { moments: [0, momentCount], bytes: [0, Math.max(plan.arenaBytes, 1)] };

/** Maps a range of values onto a range of pixels, and back. */
function scale([start, end], [from, to]) {
  return {
    pixel: (value) => from + ((value - start) / (end - start)) * (to - from),
    value: (pixel) => start + ((pixel - from) / (to - from)) * (end - start),
  };
}

/** The multiples of `step` in a range. */
function ticks([start, end], step) {
  const first = Math.ceil(start / step);
  return Array.from({ length: Math.floor(end / step) - first + 1 }, (_, index) => (first + index) * step);
}

class Chart {
  view = { ...EVERYTHING };
  /** The buffers that a search has found, or null. The rest are dimmed. */
  found = null;
  selected = null;
  hover = null;
  #isDrawPending = false;

  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    this.#layOut();
    new ResizeObserver(() => this.update()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.update());
  }

  update(changes = {}) {
    Object.assign(this, changes);
    this.#layOut();
    if (this.#isDrawPending) return;
    this.#isDrawPending = true;
    requestAnimationFrame(() => {
      this.#isDrawPending = false;
      this.#draw();
    });
  }

  /** Shows these ranges of moments and bytes, or the nearest that lie in the plan. */
  show(ranges) {
    for (const [axis, [start, end]] of Object.entries(ranges)) {
      const whole = EVERYTHING[axis][1];
      const length = Math.min(Math.max(end - start, NARROWEST[axis]), whole);
      const from = Math.min(Math.max((start + end - length) / 2, 0), whole - length);
      this.view[axis] = [from, from + length];
    }
    this.update();
  }

  /** Magnifies some axes around a point of the canvas, by default the middle of the map. */
  zoom(factor, axes = ["moments", "bytes"], point = this.middle) {
    const fixed = { moments: this.x.value(point.x), bytes: this.y.value(point.y) };
    for (const axis of axes) {
      const [start, end] = this.view[axis];
      const allowed = Math.min(factor, (end - start) / NARROWEST[axis]);
      this.show({ [axis]: [start, end].map((edge) => fixed[axis] + (edge - fixed[axis]) / allowed) });
    }
  }

  /** Moves the picture by so many pixels. */
  pan(right, down) {
    const shifted = (range, axis, by) => range.map((edge) => axis.value(axis.pixel(edge) - by));
    this.show({
      moments: shifted(this.view.moments, this.x, right),
      bytes: shifted(this.view.bytes, this.y, down),
    });
  }

  /** The moment and the buffer, if any, at a point of the canvas. Null outside the plots. */
  hit({ x, y }) {
    if (!contains([this.left, this.right], x) || !contains([MARGIN.top, this.bottom], y)) return null;
    const isNear = (start, length, slack, pixel) => contains([start - slack, start + length + slack], pixel);
    const isWithin = (slack) => (buffer) =>
      this.#boxes(buffer).some(
        ([left, top, width, height]) => isNear(left, width, slack, x) && isNear(top, height, slack, y),
      );
    // Some slack lets the pointer find a buffer that is only a pixel thick.
    const buffer = y < this.top ? null : (buffers.findLast(isWithin(0)) ?? buffers.findLast(isWithin(3)));
    return { moment: Math.floor(this.x.value(x)), buffer };
  }

  #layOut() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    [this.left, this.right, this.bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
    this.curveBottom = MARGIN.top + Math.round(height * 0.16);
    this.top = this.curveBottom + GAP_BELOW_CURVE;
    this.middle = { x: (this.left + this.right) / 2, y: (this.top + this.bottom) / 2 };
    this.x = scale(this.view.moments, [this.left, this.right]);
    this.y = scale(this.view.bytes, [this.bottom, this.top]);
  }

  /** A buffer that is filled or used up piece by piece is a staircase. */
  #boxes({ held }) {
    return held.map((stretch) => this.#box(stretch));
  }

  /** Left, top, width and height: at least a pixel, and cut off just outside the map. */
  #box({ moments, bytes }) {
    const within = (low, high) => (pixel) => Math.round(Math.min(Math.max(pixel, low - 8), high + 8));
    const [left, right] = moments.map(this.x.pixel).map(within(this.left, this.right));
    const [bottom, top] = bytes.map(this.y.pixel).map(within(this.top, this.bottom));
    const height = Math.max(bottom - top, 1);
    return [left, top === this.bottom ? top - 1 : top, Math.max(right - left, 1), height];
  }

  #draw() {
    const { canvas, pen } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    this.colours = {};
    this.#drawAxes();
    this.#inPanel(MARGIN.top, this.curveBottom, () => this.#drawCurve());
    this.#inPanel(this.top, this.bottom, () => this.#drawMap());
    this.#drawPeak();
  }

  #colour(name) {
    this.colours[name] ??= getComputedStyle(this.canvas).getPropertyValue(`--${name}`);
    this.pen.fillStyle = this.pen.strokeStyle = this.colours[name];
    return this.pen;
  }

  #text(text, x, y, align, colour = "faint") {
    this.pen.textAlign = align;
    this.#colour(colour).fillText(text, x, y);
  }

  #uprightText(text, x, y, colour) {
    this.pen.save();
    this.pen.translate(x, y);
    this.pen.rotate(-Math.PI / 2);
    this.#text(text, 0, 0, "center", colour);
    this.pen.restore();
  }

  /** Draws on a background and within it, and marks the moment under the pointer. */
  #inPanel(top, bottom, draw) {
    const { pen } = this;
    pen.save();
    pen.beginPath();
    pen.rect(this.left, top, this.right - this.left, bottom - top);
    pen.clip();
    this.#colour("panel").fill();
    draw();
    if (this.hover) {
      const [left, right] = [this.hover.moment, this.hover.moment + 1].map(this.x.pixel);
      pen.globalAlpha = 0.08;
      this.#colour("ink").fillRect(left, top, Math.max(right - left, 2), bottom - top);
    }
    pen.restore();
  }

  #drawAxes() {
    const { moments, bytes } = this.view;
    const perLabel = ((moments[1] - moments[0]) * 56) / (this.right - this.left);
    const decade = 10 ** Math.floor(Math.log10(Math.max(perLabel, 1)));
    const momentStep = decade * ([1, 2, 5].find((digit) => digit * decade >= perLabel) ?? 10);
    for (const moment of ticks([moments[0] - 0.5, moments[1] - 0.5], momentStep)) {
      const x = this.x.pixel(moment + 0.5);
      this.#colour("rule").fillRect(Math.round(x), this.bottom, 1, 4);
      this.#text(momentLabel(moment), x, this.bottom + 13, "center");
    }
    this.#text("step", this.middle.x, this.bottom + 28, "center");

    const byteStep = 2 ** Math.max(Math.ceil(Math.log2((bytes[1] - bytes[0]) / 8)), 0);
    for (const address of ticks(bytes, byteStep)) {
      const y = Math.round(this.y.pixel(address));
      this.#colour("rule").fillRect(this.left - 4, y, 4, 1);
      // Far into a zoom, rounded sizes would all read the same.
      const label = byteStep * 64 < bytes[1] ? exactText(address) : sizeText(address);
      this.#text(label, this.left - 7, y, "right");
    }
    this.#uprightText("address", 6, this.middle.y);

    this.#text(sizeText(plan.peakBytes), this.left - 7, MARGIN.top + 2, "right");
    this.#text(sizeText(0), this.left - 7, this.curveBottom, "right");
    this.#uprightText("live", 6, (MARGIN.top + this.curveBottom) / 2);
  }

  #drawCurve() {
    const { pen } = this;
    const y = scale([0, Math.max(plan.peakBytes, 1)], [this.curveBottom, MARGIN.top + 2]);
    const [first, end] = [Math.floor(this.view.moments[0]), Math.ceil(this.view.moments[1])];
    pen.beginPath();
    pen.moveTo(this.x.pixel(first), this.curveBottom);
    // Moments that share a pixel are drawn as their highest, which is quick and keeps every spike.
    const stride = Math.ceil((end - first) / Math.max(this.right - this.left, 1));
    for (let moment = first; moment < end; moment += stride) {
      const level = y.pixel(Math.max(...plan.liveBytes.slice(moment, moment + stride)));
      pen.lineTo(this.x.pixel(moment), level);
      pen.lineTo(this.x.pixel(moment + stride), level);
    }
    pen.lineTo(this.x.pixel(end), this.curveBottom);
    this.#colour("rule").fill();
    this.#colour("faint").stroke();
  }

  #drawMap() {
    const { pen, view } = this;
    const meet = (a, b) => a[0] < b[1] && b[0] < a[1];
    for (const buffer of buffers) {
      if (!meet(buffer.moments, view.moments) || !meet(buffer.bytes, view.bytes)) continue;
      const boxes = this.#boxes(buffer);
      pen.globalAlpha = this.found && !this.found.has(buffer) ? 0.2 : 1;
      // A pixel is left between neighbours, where they can spare it.
      boxes.forEach(([left, top, width, height], index) => {
        const gap = index === boxes.length - 1 && width > 2;
        this.#colour(buffer.kind).fillRect(left, top, width - gap, height - (height > 2));
      });
      if (boxes.length === 1) this.#drawContents(buffer, boxes[0]);
    }
    pen.globalAlpha = 1;
    this.#colour("ink");
    for (const buffer of this.found ?? []) this.#outline(buffer);
    pen.lineWidth = 2;
    for (const buffer of [this.selected, this.hover?.buffer]) if (buffer) this.#outline(buffer);
  }

  #outline(buffer) {
    const boxes = this.#boxes(buffer);
    const upper = boxes.flatMap(([left, top, width]) => [
      [left, top],
      [left + width, top],
    ]);
    const lower = upper.map(([x, y], index) => [x, y + boxes[index >> 1][3]]);
    this.pen.beginPath();
    for (const corner of [...upper, ...lower.reverse()]) this.pen.lineTo(...corner);
    this.pen.closePath();
    this.pen.stroke();
  }

  /** Notches a buffer where it is given another tensor, and names those that have room. */
  #drawContents({ tensors }, [left, top, width, height]) {
    const edges = tensors.map(({ made }, index) => (index ? Math.round(this.x.pixel(made)) : left));
    tensors.forEach(({ name }, index) => {
      const [start, end] = [edges[index], edges[index + 1] ?? left + width];
      if (index && end - start > 3) this.#colour("ink").fillRect(start, top, 1, Math.min(height / 3, 5));
      const [from, to] = [Math.max(start, this.left), Math.min(end, this.right)];
      const [x, y] = [(from + to) / 2, top + height / 2];
      if (to - from < 22 || height < 14 || Math.max(to - from, height) < 56) return;
      const isUpright = to - from < 64 && height > to - from;
      const label = this.#shortened(name, (isUpright ? height : to - from) - 10);
      if (isUpright) this.#uprightText(label, x, y, "ink");
      else this.#text(label, x, y, "center", "ink");
    });
  }

  /** Keeps the end of a name, where exporters put what tells it apart, bar PyTorch's constant suffix. */
  #shortened(name, room) {
    const whole = name.replace(/_output_0$/, "");
    let kept = whole.slice(-Math.floor(room / 3));
    const label = () => (kept === whole ? whole : `…${kept}`);
    while (kept && this.pen.measureText(label()).width > room) kept = kept.slice(1);
    return label();
  }

  #drawPeak() {
    const x = Math.round(this.x.pixel(plan.peakMoment + 0.5));
    if (!contains([this.left, this.right], x)) return;
    for (let y = 4; y < this.bottom; y += 7) this.#colour("peak").fillRect(x, y, 1, 4);
    const label = `peak ${sizeText(plan.peakBytes)}, ${momentText(plan.peakMoment)}`;
    const isLeft = x < this.middle.x;
    this.#text(label, x + (isLeft ? 6 : -6), 10, isLeft ? "left" : "right", "peak");
  }
}
