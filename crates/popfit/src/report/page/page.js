// The totals, the tooltip, the search and the table, and what the pointer and the keys do.
// Names from the model enter the page only as text nodes.

const ROWS_AT_A_TIME = 25;
const TENSORS_IN_TIP = 6;

const byId = (id) => document.getElementById(id);
const canvas = byId("chart");
const chart = new Chart(canvas);

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function showTotals() {
  byId("title").textContent = document.title = `Memory plan: ${plan.title}`;
  const total = (title, text) => element("div", "", element("dt", "", title), element("dd", "", text));
  const bytes = (title, count) =>
    Object.assign(total(title, sizeText(count)), { title: `${exactText(count)} bytes` });
  byId("totals").append(
    bytes("arena", plan.arenaBytes),
    bytes("weights", plan.weightBytes),
    bytes("resident in all", plan.memoryParts.reduce((sum, [, part]) => sum + part, 0)),
    bytes("live at the peak", plan.peakBytes),
    total("steps", exactText(plan.steps.length)),
    total("buffers", exactText(buffers.length)),
  );
}

function describeBuffer(buffer, moment) {
  const { tensors, bytes, size } = buffer;
  const current = contentAt(buffer, moment);
  const first = Math.max(Math.min(tensors.indexOf(current) - 2, tensors.length - TENSORS_IN_TIP), 0);
  const listed = tensors.length > 1 ? tensors.slice(first, first + TENSORS_IN_TIP) : [];
  const unshared = buffer.reason ? `Not shared: ${buffer.reason}` : "";
  const entry = (tensor) => `${momentLabel(tensor.made)}: ${tensor.name} ${tensor.type}`;
  return [
    element("p", "strong", current ? `${current.name} ${current.type}` : buffer.name),
    element("p", "", `${sizeText(size)} from address ${exactText(bytes[0])}, steps ${lifetimeText(buffer)}`),
    element("p", "", current === tensors[0] ? unshared : `Shares the buffer of ${buffer.name}`),
    ...(listed.length ? [element("p", "", `It holds ${tensors.length} tensors, made at these steps:`)] : []),
    ...listed.map((tensor) => element("p", tensor === current ? "" : "faint", entry(tensor))),
    element("hr", ""),
  ];
}

function showTip(hover, pointer) {
  chart.update({ hover });
  const tip = byId("tip");
  tip.hidden = !hover;
  if (!hover) return;
  tip.replaceChildren(
    ...(hover.buffer ? describeBuffer(hover.buffer, hover.moment) : []),
    element("p", "", `${sizeText(plan.liveBytes[hover.moment])} live`),
    element("p", "faint", momentText(hover.moment)),
  );
  const beside = (at, length, room) =>
    `${Math.max(at + 16 + length < room ? at + 16 : at - 16 - length, 0)}px`;
  tip.style.left = beside(pointer.clientX, tip.offsetWidth, document.documentElement.clientWidth);
  tip.style.top = beside(pointer.clientY, tip.offsetHeight, innerHeight);
}

function zoomTo(buffer) {
  const around = ([start, end], least) =>
    [-1, 1].map((side) => (start + end) / 2 + side * Math.max(end - start, least));
  chart.show({ moments: around(buffer.moments, 6), bytes: around(buffer.bytes, 2 * buffer.size) });
  chart.update({ selected: buffer });
  canvas.scrollIntoView({ block: "nearest" });
}

function tableRow(buffer) {
  const { tensors } = buffer;
  const notes = [tensors[0]?.type, tensors.length > 1 && `${tensors.length} tensors in all`];
  const peakNote = contains(buffer.moments, plan.peakMoment) ? "at the peak" : "";
  const row = element(
    "tr",
    buffer.kind,
    element("td", "", sizeText(buffer.size)),
    element("td", "", lifetimeText(buffer), element("div", "faint", peakNote)),
    element("td", "", buffer.name, element("div", "faint", notes.filter(Boolean).join(", "))),
    element("td", "", whyNotShared(buffer)),
  );
  row.tabIndex = 0;
  row.onclick = () => zoomTo(buffer);
  row.addEventListener("keydown", (event) => event.key === "Enter" && zoomTo(buffer));
  return row;
}

function showTable(rowCount) {
  const listed = [...(chart.found ?? buffers)].filter(
    (buffer) => !byId("only-peak").checked || contains(buffer.moments, plan.peakMoment),
  );
  byId("rows").replaceChildren(...listed.slice(0, rowCount).map(tableRow));
  byId("more").hidden = listed.length <= rowCount;
  byId("more").onclick = () => showTable(rowCount * 4);
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const found = query ? new Set(buffers.filter((buffer) => buffer.searchText.includes(query))) : null;
  chart.update({ found, selected: null });
  byId("found").value = found
    ? `${found.size} of ${buffers.length}${found.size ? "; Enter visits each" : ""}`
    : "";
  showTable(ROWS_AT_A_TIME);
}

function visitNextFound() {
  const found = [...(chart.found ?? [])];
  if (found.length) zoomTo(found[(found.indexOf(chart.selected) + 1) % found.length]);
}

function listenToPointer() {
  const pointOf = (event) => ({ x: event.offsetX, y: event.offsetY });
  let last = null;
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    last = pointOf(event);
    showTip(chart.hit(last), event);
  };
  canvas.onpointermove = (event) => {
    if (!event.isPrimary) return;
    const [point, isDragging] = [pointOf(event), canvas.hasPointerCapture(event.pointerId)];
    if (isDragging) chart.pan(point.x - last.x, point.y - last.y);
    showTip(isDragging ? null : chart.hit(point), event);
    last = point;
  };
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && showTip(null));
  canvas.ondblclick = () => chart.show(EVERYTHING);
  canvas.onwheel = (event) => {
    event.preventDefault();
    const point = pointOf(event);
    // With Shift, browsers report the wheel as turning sideways.
    const turn = (event.deltaY || event.deltaX) * (event.deltaMode ? 32 : 1);
    const stepsAlone = event.shiftKey || point.y < chart.top;
    chart.zoom(2 ** (-turn / 300), stepsAlone ? ["moments"] : event.altKey ? ["bytes"] : undefined, point);
    showTip(chart.hit(point), event);
  };
}

function listenToControls() {
  const keys = {
    "+": () => chart.zoom(2),
    "-": () => chart.zoom(0.5),
    0: () => chart.show(EVERYTHING),
    ArrowLeft: () => chart.pan(80, 0),
    ArrowRight: () => chart.pan(-80, 0),
    ArrowUp: () => chart.pan(0, 80),
    ArrowDown: () => chart.pan(0, -80),
  };
  canvas.onkeydown = (event) => {
    if (!keys[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  };
  byId("zoom-in").onclick = keys["+"];
  byId("zoom-out").onclick = keys["-"];
  byId("show-all").onclick = keys[0];
  byId("show-peak").onclick = () =>
    chart.show({ ...EVERYTHING, moments: [plan.peakMoment - 5, plan.peakMoment + 6] });
  byId("search").oninput = search;
  byId("search").addEventListener("keydown", (event) => event.key === "Enter" && visitNextFound());
  byId("only-peak").onchange = () => showTable(ROWS_AT_A_TIME);
}

showTotals();
search();
listenToPointer();
listenToControls();
