// The tile map and the timeline. Names from the model enter the page only as text nodes.

const byId = (id) => document.getElementById(id);
const { figures, overflow } = plan;
const fullest = figures.fullest_tile;
const tilesPerIpu = plan.tiles.length / plan.ipus;

const LABEL_WIDTH = 48;
const IPU_HEIGHT = plan.ipus > 2 ? 130 : 210;
const LANE_HEIGHT = 40;
const GAP = 14;
const ROWS = 25;
const PHASES = [["sync", "output"], ["exchange", "scratch"], ["compute", "between"]];

const exact = (count) => Math.round(count).toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const total = ({ compute, sync, exchange }) => compute + sync + exchange;

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 3);
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Sizes a canvas for the screen and gives its context.
function surface(canvas, height) {
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui, sans-serif";
  return context;
}

function paint(context, name, ...rectangle) {
  context.fillStyle = name;
  context.fillRect(...rectangle);
}

function label(context, text, x, y) {
  context.fillStyle = colour("faint");
  context.fillText(text, x, y);
}

// Shows the lines that `describe` gives for the point under the pointer.
function explain(canvas, describe) {
  const tip = byId("tip");
  canvas.onpointerleave = () => (tip.hidden = true);
  canvas.addEventListener("pointermove", (event) => {
    const lines = describe(event.offsetX, event.offsetY);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.map((line) => element("p", line)));
    tip.firstChild.className = "strong";
    tip.style.left = `${Math.max(Math.min(event.clientX + 16, innerWidth - tip.offsetWidth - 16), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
  });
}

const overflows = ([data, , code]) => data + code > figures.tile_capacity_bytes;
const row = (...cells) => element("tr", ...cells.map((text) => element("td", text)));

function showOverflow() {
  byId("verdict").textContent = overflow.message;
  byId("verdict").hidden = byId("blame").hidden = false;
  byId("time").hidden = true;
  byId("culprits").append(...overflow.culprits.map(([name, tiles, bytes]) => row(size(bytes / tiles), exact(tiles), name)));
}

function showFigures() {
  byId("title").textContent = document.title = `IPU plan: ${plan.title}`;
  byId("machine").textContent = plan.machine;
  const totals = overflow ? [
    ["tiles that overflow", exact(plan.tiles.filter(overflows).length)],
    ["fullest tile, with code", size(figures.max_tile_bytes + figures.code_bytes)],
    ["capacity", size(figures.tile_capacity_bytes)],
  ] : [
    ["fullest tile", size(figures.max_tile_bytes)],
    ["mean tile", size(figures.mean_tile_bytes)],
    ["code per tile", size(figures.code_bytes)],
    ["distinct steps", exact(figures.distinct_steps)],
    ["estimated cycles", exact(figures.estimated_cycles)],
    ["IPUs in use", percent(figures.pipeline_use)],
  ];
  byId("totals").append(...totals.map(([name, text]) => element("div", element("dt", name), element("dd", text))));

  byId("fullest").textContent = `Tile ${fullest.tile} of IPU ${fullest.ipu}, the fullest, at ${fullest.step}`;
  const rest = plan.variables.slice(ROWS);
  const others = rest.length ? [[`${rest.length} more`, rest.reduce((sum, [, bytes]) => sum + bytes, 0)]] : [];
  for (const [name, bytes] of [...plan.variables.slice(0, ROWS), ...others]) {
    byId("rows").append(row(size(bytes), percent(bytes / figures.tile_capacity_bytes), name));
  }
}

// Each IPU has a row: a square map of its tiles, and beside that a bar for each.
function tileGeometry() {
  const columns = Math.ceil(Math.sqrt(tilesPerIpu));
  const barsLeft = LABEL_WIDTH + IPU_HEIGHT + GAP;
  const barWidth = Math.max(byId("tiles").clientWidth - barsLeft, 1) / tilesPerIpu;
  return { columns, cell: IPU_HEIGHT / columns, barsLeft, barWidth };
}

function drawTiles() {
  const context = surface(byId("tiles"), plan.ipus * (IPU_HEIGHT + GAP));
  const { columns, cell, barsLeft, barWidth } = tileGeometry();
  const [weights, other, code, ink, alarm] = ["between", "input", "scratch", "ink", "peak"].map(colour);
  const scale = IPU_HEIGHT / Math.max(figures.tile_capacity_bytes, figures.max_tile_bytes + figures.code_bytes);
  const corner = (ipu, tile) =>
    [LABEL_WIDTH + (tile % columns) * cell, ipu * (IPU_HEIGHT + GAP) + Math.floor(tile / columns) * cell];
  for (let ipu = 0; ipu < plan.ipus; ipu++) {
    const top = ipu * (IPU_HEIGHT + GAP);
    label(context, `IPU ${ipu}`, 0, top + 12);
    paint(context, colour("panel"), barsLeft, top, barWidth * tilesPerIpu, IPU_HEIGHT);
    plan.tiles.slice(ipu * tilesPerIpu, (ipu + 1) * tilesPerIpu).forEach(([data, weight, allowance], tile) => {
      const left = Math.floor(barsLeft + tile * barWidth);
      const layers = [[code, data + allowance], [other, data], [weights, weight]];
      for (const [fill, bytes] of layers) paint(context, fill, left, top + IPU_HEIGHT, Math.ceil(barWidth), -bytes * scale);
      context.globalAlpha = 0.06 + 0.94 * (data / Math.max(figures.max_tile_bytes, 1)) ** 2;
      paint(context, overflows([data, weight, allowance]) ? alarm : ink, ...corner(ipu, tile), cell * 0.85, cell * 0.85);
      context.globalAlpha = 1;
    });
    const capacity = top + IPU_HEIGHT - figures.tile_capacity_bytes * scale;
    if (overflow) paint(context, alarm, barsLeft, capacity, barWidth * tilesPerIpu, 2);
    label(context, size(figures.tile_capacity_bytes), barsLeft + 4, capacity + 13);
  }
  const [x, y] = corner(fullest.ipu, fullest.tile);
  context.strokeStyle = colour("peak");
  context.lineWidth = 2;
  context.strokeRect(x - 1, y - 1, cell * 0.85 + 2, cell * 0.85 + 2);
}

function describeTile(x, y) {
  const { columns, cell, barsLeft, barWidth } = tileGeometry();
  const ipu = Math.floor(y / (IPU_HEIGHT + GAP));
  const [column, row] = [x - LABEL_WIDTH, y % (IPU_HEIGHT + GAP)].map((at) => Math.floor(at / cell));
  const onMap = column >= 0 && column < columns;
  const tile = onMap ? row * columns + column : Math.floor((x - barsLeft) / barWidth);
  const used = tile >= 0 && tile < tilesPerIpu && plan.tiles[ipu * tilesPerIpu + tile];
  if (!used) return null;
  const [data, weights, code] = used;
  return [
    `Tile ${tile} of IPU ${ipu}: ${percent((data + code) / figures.tile_capacity_bytes)} full`,
    `${size(weights)} of weights, ${size(data - weights)} of other data, ${size(code)} for code`,
  ];
}

// Each stage's body, and the step that hands it over.
const stages = plan.handsOver.map((handsOver, number) => {
  const body = plan.steps.filter((step) => step.stage === number);
  return { handover: handsOver && body.pop(), body };
});

// When each step starts. In a tick the stages run their bodies, those of one IPU in turn, and then hand over.
function* schedule() {
  let now = 0;
  for (let tick = 0; tick < plan.microBatches + stages.length - 1; tick++) {
    const active = stages.map((stage, number) => ({ ...stage, batch: tick - number }))
      .filter(({ batch }) => batch >= 0 && batch < plan.microBatches);
    const clocks = new Map();
    for (const { body, batch } of active) {
      let start = clocks.get(body[0]?.ipu) ?? now;
      for (const step of body) {
        yield { step, batch, start };
        start += total(step.estimated_cycles_by_kind);
      }
      clocks.set(body[0]?.ipu, start);
    }
    const start = (now = Math.max(now, ...clocks.values()));
    for (const { handover: step, batch } of active.filter(({ handover }) => handover)) {
      yield { step, batch, start };
      now = Math.max(now, start + total(step.estimated_cycles_by_kind));
    }
  }
}

const runs = [...schedule()];
const end = Math.max(figures.estimated_cycles, 1);
let shown = { from: 0, span: end };
const cyclesPerPixel = () => shown.span / (byId("timeline").clientWidth - LABEL_WIDTH);

function drawTimeline() {
  const bottom = plan.ipus * LANE_HEIGHT;
  const context = surface(byId("timeline"), bottom + 20);
  const [width, perPixel] = [byId("timeline").clientWidth, cyclesPerPixel()];
  const x = (cycle) => Math.max(LABEL_WIDTH + (cycle - shown.from) / perPixel, LABEL_WIDTH);
  const fills = PHASES.map(([, name]) => colour(name));
  for (let ipu = 0; ipu < plan.ipus; ipu++) {
    label(context, `IPU ${ipu}`, 0, ipu * LANE_HEIGHT + 22);
    paint(context, colour("panel"), LABEL_WIDTH, ipu * LANE_HEIGHT, width, LANE_HEIGHT - 6);
  }
  // Many phases may share a pixel, so their colours are added up there before it is drawn.
  const lanes = Array.from({ length: plan.ipus }, () => PHASES.map(() => new Float32Array(width)));
  for (let { step, start } of runs) {
    PHASES.forEach(([phase], number) => {
      const [left, right] = [x(start), Math.min(x((start += step.estimated_cycles_by_kind[phase])), width)];
      for (let at = Math.floor(left); at < right; at++) {
        lanes[step.ipu][number][at] += Math.min(right, at + 1) - Math.max(left, at);
      }
    });
  }
  lanes.forEach((phases, ipu) => {
    for (let at = LABEL_WIDTH; at < width; at++) {
      let top = ipu * LANE_HEIGHT;
      phases.forEach((shares, number) => {
        paint(context, fills[number], at, top, 1, shares[at] * (LANE_HEIGHT - 6));
        top += shares[at] * (LANE_HEIGHT - 6);
      });
    }
  });
  const rough = Math.max(140 * perPixel, 1);
  const stride = [1, 2, 5, 10].map((lead) => lead * 10 ** Math.floor(Math.log10(rough))).find((s) => s >= rough);
  for (let cycle = Math.ceil(shown.from / stride) * stride; x(cycle) < width - 60; cycle += stride) {
    paint(context, colour("faint"), x(cycle), bottom - 6, 1, 6);
    label(context, exact(cycle), x(cycle), bottom + 13);
  }
}

function describeStep(x, y) {
  const [cycle, ipu] = [shown.from + (x - LABEL_WIDTH) * cyclesPerPixel(), Math.floor(y / LANE_HEIGHT)];
  const covers = ({ step, start }) => step.ipu === ipu && start <= cycle && cycle < start + total(step.estimated_cycles_by_kind);
  const { step, batch } = (x >= LABEL_WIDTH && runs.find(covers)) || {};
  return step && [
    `${step.op} ${step.node}`,
    PHASES.map(([phase]) => `${exact(step.estimated_cycles_by_kind[phase])} ${phase}`).join(", "),
    `${exact(step.tiles)} tiles compute, for micro-batch ${batch}`,
  ];
}

function show(from, span) {
  shown = { from: Math.min(Math.max(from, 0), end - span), span };
  drawTimeline();
}

function listen(timeline) {
  timeline.addEventListener("wheel", (event) => {
    event.preventDefault();
    const before = Math.max(event.offsetX - LABEL_WIDTH, 0) * cyclesPerPixel();
    const span = Math.min(Math.max(shown.span * 1.003 ** event.deltaY, 100), end);
    show(shown.from + before * (1 - span / shown.span), span);
  }, { passive: false });
  timeline.addEventListener("pointermove", (event) => {
    if (event.buttons) show(shown.from - event.movementX * cyclesPerPixel(), shown.span);
  });
  timeline.ondblclick = () => show(0, end);
}

function draw() {
  drawTiles();
  if (!overflow) drawTimeline();
}

showFigures();
if (overflow) showOverflow();
explain(byId("tiles"), describeTile);
explain(byId("timeline"), describeStep);
listen(byId("timeline"));
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
draw();
