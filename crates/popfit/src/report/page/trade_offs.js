// What each budget would cost: the arena against the estimated time, and what this plan rewrote.

const PLOT = { width: 720, height: 260, left: 64, right: 24, top: 16, bottom: 40 };
const MOVES_LISTED = 200;

function svg(tag, attributes, ...children) {
  const made = document.createElementNS(byId("plot").namespaceURI, tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

const timeText = (extraTime) => `${(1 + extraTime).toFixed(2)}×`;

function plotTradeOffs(points, own) {
  const all = [...points, own];
  const mostBytes = Math.max(...all.map((point) => point.bytes), 1) * 1.05;
  const mostTime = Math.max(...all.map((point) => point.extraTime), 0.05) * 1.1;
  const floor = PLOT.height - PLOT.bottom;
  const x = scale([0, mostBytes], [PLOT.left, PLOT.width - PLOT.right]).pixel;
  const y = scale([0, mostTime], [floor, PLOT.top]).pixel;
  const label = (text, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, text);
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => {
    const [left, top] = [x(share * mostBytes), y(share * mostTime)];
    return [
      svg("line", { x1: PLOT.left, x2: PLOT.width - PLOT.right, y1: top, y2: top }),
      label(timeText(share * mostTime), PLOT.left - 8, top + 4, "end"),
      label(sizeText(Math.round(share * mostBytes)), left, floor + 18, share === 1 ? "end" : "middle"),
    ];
  });
  const dot = ({ bytes, extraTime }, kind) => {
    const title = svg("title", {}, `--budget ${bytes}: about ${timeText(extraTime)} the time`);
    return svg("circle", { cx: x(bytes), cy: y(extraTime), r: kind ? 7 : 4, class: kind }, title);
  };
  const path = points.map(({ bytes, extraTime }) => `${x(bytes)},${y(extraTime)}`).join(" ");
  byId("plot").setAttribute("viewBox", `0 0 ${PLOT.width} ${PLOT.height}`);
  byId("plot").append(...grid, svg("polyline", { points: path }), dot(own, "own"));
  byId("plot").append(...points.map((point) => dot(point, "")));
}

function showTradeOffs() {
  const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  const own = { bytes: plan.arenaBytes, extraTime: plan.extraTime };
  plotTradeOffs(plan.tradeOffs, own);
  byId("budgets").append(
    ...plan.tradeOffs.map(({ bytes, extraTime }) => row(String(bytes), sizeText(bytes), timeText(extraTime))),
  );
  const moves = plan.moves.slice(0, MOVES_LISTED).map((move) => element("li", "", move));
  const more = plan.moves.length - moves.length;
  byId("moves").append(...moves, ...(more ? [element("li", "", `${more} more`)] : []));
  byId("rewrites").hidden = moves.length === 0;
}

showTradeOffs();
