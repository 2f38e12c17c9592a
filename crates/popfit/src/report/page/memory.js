// The whole of the memory by its parts, and the weights by kind and by layer.

function share(bytes, whole) {
  return Object.assign(element("meter", ""), { max: Math.max(whole, 1), value: bytes });
}

function showMemory() {
  const parts = plan.memoryParts.filter(([, bytes]) => bytes > 0);
  const whole = plan.memoryLimit ?? parts.reduce((sum, [, bytes]) => sum + bytes, 0);
  const row = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  byId("limit").textContent = plan.memoryLimit === null ? "" : `of a limit of ${sizeText(whole)}`;
  byId("parts").append(...parts.map(([name, bytes]) => row(sizeText(bytes), share(bytes, whole), name)));

  const size = (bytes) => (bytes ? sizeText(bytes) : "");
  const groupRow = ({ name, nodes, resident_bytes: resident, streamed_bytes: streamed }) =>
    row(size(resident), size(streamed), share(resident + streamed, plan.weightBytes), exactText(nodes), name);
  byId("by-kind").append(...plan.weightsByKind.map(groupRow));
  byId("by-layer").append(...plan.weightsByLayer.map(groupRow));
}

showMemory();
