// The plan, and the words for its parts. Moment 0 is before the first step, step N runs at moment N,
// and one more moment follows the last step.

const momentCount = plan.liveBytes.length;
const stepAt = (moment) => plan.steps[moment - 1];
const contains = ([start, end], value) => start <= value && value < end;

const buffers = plan.buffers.map((buffer) => {
  const { bytes, moments, tensors } = buffer;
  const makers = (tensors.length ? tensors.map((tensor) => tensor.made) : [moments[0]]).map(stepAt);
  const words = [
    ...tensors.map((tensor) => tensor.name),
    ...makers.flatMap((step) => (step ? [step.node, step.op] : [])),
  ];
  const name = tensors[0]?.name ?? `scratch of ${makers[0]?.node ?? "a step"}`;
  const searchText = [name, ...words].join("\n").toLowerCase();
  return { ...buffer, name, searchText, size: bytes[1] - bytes[0], kind: kindOf(buffer) };
});
buffers.sort((a, b) => b.size - a.size || a.moments[0] - b.moments[0]);

function kindOf({ moments, tensors }) {
  if (tensors.length === 0) return "scratch";
  if (tensors[0].made === 0) return "input";
  return moments[1] > plan.steps.length + 1 ? "output" : "between";
}

/** What a buffer was last given, by this moment. */
function contentAt(buffer, moment) {
  return buffer.tensors.findLast((tensor) => tensor.made <= moment) ?? buffer.tensors[0];
}

function whyNotShared(buffer) {
  const byKind = { input: "it is an input", scratch: "it is a step's working space" };
  return buffer.reason ?? byKind[buffer.kind] ?? "";
}

/** Rounds as the command's text does. */
const twoDecimals = new Intl.NumberFormat("en", { maximumFractionDigits: 2, roundingMode: "halfEven" });

function sizeText(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  return `${twoDecimals.format(bytes / 1024 ** power)} ${units[power]}`;
}

const exactText = (number) => number.toLocaleString("en");

function momentLabel(moment) {
  if (moment === 0) return "start";
  return moment > plan.steps.length ? "end" : String(moment);
}

function momentText(moment) {
  const step = stepAt(moment);
  if (step) return `step ${moment}: ${step.op} ${step.node}`;
  return moment === 0 ? "before the first step" : "after the last step";
}

function lifetimeText({ moments: [start, end] }) {
  return end - start > 1 ? `${momentLabel(start)} to ${momentLabel(end - 1)}` : momentLabel(start);
}
