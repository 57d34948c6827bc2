// Draws a plan on one canvas. Names from the model reach the page only as textContent or fillText.
"use strict";

const element = (id) => document.getElementById(id);
const plan = JSON.parse(element("plan").textContent);
const canvas = element("chart");
const pen = canvas.getContext("2d");

const LEFT = 170;
const TOP = 26;
const LANE = plan.streams.length > 12 ? 24 : 46;
const BAR = LANE * 0.6;
const MEMORY_TOP = TOP + plan.streams.length * LANE + 24;
const MEMORY = 200;
const INK = "#1f2933";
const FOUND = "#f5c400";
const HUES = [212, 152, 28, 280, 350, 185, 60, 110];
// More arrows than this would hide the steps.
const MOST_ARROWS = 400;

const whole = Math.max(plan.time, 1);
const view = { from: 0, span: whole, pointed: null, query: "" };
plan.steps.forEach((step, id) => (step.id = id));

const width = () => canvas.clientWidth - LEFT - 2;
const xOf = (time) => LEFT + ((time - view.from) / view.span) * width();
const laneMiddle = (stream) => TOP + (stream + 0.5) * LANE;
const isVisible = (item) => item.to >= view.from && item.from <= view.from + view.span;
const isFound = (item) =>
  view.query !== "" && `${item.op ?? ""} ${item.text}`.toLowerCase().includes(view.query);
const shade = (stream, lightness) => `hsl(${HUES[stream % HUES.length]} 60% ${lightness}%)`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function scaled(number, base, units, digits) {
  let unit = 0;
  for (; number >= base && unit + 1 < units.length; ++unit) number /= base;
  return `${Number(number.toPrecision(digits))} ${units[unit]}`;
}
const timeText = (ns, digits = 3) => scaled(ns, 1000, ["ns", "µs", "ms", "s"], digits);
const bytesText = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"], 4);

// The rectangle of a step or a value: at least a pixel each way, and cut to the view.
function boxOf(item) {
  const x = Math.max(xOf(item.from), LEFT - 1);
  const w = Math.max(Math.min(xOf(item.to), LEFT + width() + 1) - x, 1);
  if (item.op !== undefined) return { x, w, y: laneMiddle(item.stream) - BAR / 2, h: BAR };
  const h = Math.max((item.bytes / plan.arena) * MEMORY, 1);
  return { x, w, y: MEMORY_TOP + MEMORY * (1 - item.offset / plan.arena) - h, h };
}

function write(text, x, y, color = "#616e7c", align = "left") {
  pen.fillStyle = color;
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

function drawFrame() {
  plan.streams.forEach((stream, index) => {
    const rank = plan.ranks > 1 ? `rank ${stream.rank}` : stream.device;
    write(`${index}: ${rank} ${stream.role}`, 0, laneMiddle(index), INK);
    pen.fillStyle = "#f5f7fa";
    pen.fillRect(LEFT, laneMiddle(index) - BAR / 2, width(), BAR);
  });
  pen.fillRect(LEFT, MEMORY_TOP, width(), MEMORY);
  const owner = plan.ranks > 1 ? ` of rank ${plan.streams[0].rank}` : "";
  write(`arena${owner}`, 0, MEMORY_TOP + MEMORY / 2, INK);
  write(bytesText(plan.arena), LEFT - 8, MEMORY_TOP + 6, undefined, "right");
  write("0", LEFT - 8, MEMORY_TOP + MEMORY - 6, undefined, "right");

  const rough = (view.span / width()) * 110;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const tick = decade * [1, 2, 5, 10].find((factor) => factor * decade >= rough);
  for (let n = Math.ceil(view.from / tick); n * tick <= view.from + view.span; ++n) {
    pen.fillStyle = "#e4e7eb";
    pen.fillRect(xOf(n * tick), 4, 1, MEMORY_TOP + MEMORY - 4);
    write(timeText(n * tick, 9), xOf(n * tick) + 4, 10);
  }
}

function drawItem(item) {
  const { x, y, w, h } = boxOf(item);
  const dark = item.critical && !isFound(item);
  pen.fillStyle = isFound(item) ? FOUND : shade(item.stream, dark ? 36 : 78);
  pen.fillRect(x, y, w > 3 ? w - 1 : w, h > 3 ? h - 1 : h);
  const label = item.op ?? item.text;
  if (w > 24 && h > 13 && pen.measureText(label).width < w - 6) {
    write(label, x + w / 2, y + h / 2, dark ? "#fff" : INK, "center");
  }
}

function drawArrow(earlier, later) {
  const down = later.stream > earlier.stream ? 1 : -1;
  const [x0, y0] = [xOf(earlier.to), laneMiddle(earlier.stream) + (down * BAR) / 2];
  const [x1, y1] = [xOf(later.from), laneMiddle(later.stream) - (down * BAR) / 2];
  const angle = Math.atan2(y1 - y0, x1 - x0);
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.lineTo(x1, y1);
  for (const side of [-0.45, 0.45]) {
    pen.moveTo(x1, y1);
    pen.lineTo(x1 - 7 * Math.cos(angle + side), y1 - 7 * Math.sin(angle + side));
  }
  pen.stroke();
}

function drawWaits() {
  const waits = plan.steps
    .flatMap((step) => step.waits.map((id) => [plan.steps[id], step]))
    .filter(([earlier, later]) => isVisible({ from: earlier.to, to: later.from }));
  const crowded = waits.length > MOST_ARROWS;
  for (const wait of waits) {
    const pointed = wait.includes(view.pointed);
    pen.strokeStyle = pointed ? "#d7263d" : "#3e4c59";
    pen.lineWidth = pointed ? 2 : 1;
    if (pointed || !crowded) drawArrow(...wait);
  }
  if (crowded) write(`Zoom in to see ${counted(waits.length, "wait")}.`, LEFT + 4, MEMORY_TOP - 14);
}

function draw() {
  const height = MEMORY_TOP + MEMORY + 2;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawFrame();
  pen.beginPath();
  pen.rect(LEFT - 4, 0, width() + 6, height);
  pen.clip();
  const items = [...plan.steps, ...plan.values].filter(isVisible);
  items.forEach(drawItem);
  // Again, since a narrow one may lie under its neighbours.
  items.filter(isFound).forEach(drawItem);
  drawWaits();
  if (view.pointed) {
    const { x, y, w, h } = boxOf(view.pointed);
    pen.strokeStyle = INK;
    pen.lineWidth = 2;
    pen.strokeRect(x, y, w, h);
  }
}

function show(from, span) {
  view.span = span;
  view.from = Math.max(Math.min(from, whole - span), 0);
  draw();
}

function describe(item) {
  if (item.op === undefined) return `${item.text}\n${bytesText(item.bytes)} at offset ${item.offset}`;
  const lines = [`step ${item.id}: ${item.op}, ${timeText(item.to - item.from)}`, item.text];
  if (item.waits.length > 0) lines.push(`waits for step ${item.waits.join(", ")}`);
  if (item.critical) lines.push("on the critical path");
  return lines.join("\n");
}

function point(event) {
  const bounds = canvas.getBoundingClientRect();
  const [px, py] = [event.clientX - bounds.left, event.clientY - bounds.top];
  const within = (slack) => (item) => {
    const { x, y, w, h } = boxOf(item);
    return px >= x - slack && px <= x + w + slack && py >= y - slack && py <= y + h + slack;
  };
  const items = (py < MEMORY_TOP ? plan.steps : plan.values).filter(isVisible);
  const pointed = items.find(within(0)) ?? items.find(within(3)) ?? null;
  const tip = element("tip");
  tip.hidden = pointed === null;
  if (pointed) {
    tip.textContent = describe(pointed);
    tip.style.left = "0";
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 4)}px`;
  }
  if (pointed === view.pointed) return;
  view.pointed = pointed;
  draw();
}

canvas.addEventListener("pointermove", (event) => {
  if (event.buttons === 1) show(view.from - (event.movementX / width()) * view.span, view.span);
  point(event);
});
canvas.addEventListener("pointerleave", () => (element("tip").hidden = true));
canvas.addEventListener("wheel", (event) => {
  const share = (event.clientX - canvas.getBoundingClientRect().left - LEFT) / width();
  // Over the lanes' names, the wheel scrolls the page.
  if (share < 0) return;
  event.preventDefault();
  const span = Math.min(Math.max(view.span * Math.exp(event.deltaY / 400), 100), whole);
  show(view.from + share * (view.span - span) + (event.deltaX / width()) * span, span);
  point(event);
});
element("whole").addEventListener("click", () => show(0, whole));
element("search").addEventListener("input", (event) => {
  view.query = event.target.value.toLowerCase();
  const count = plan.steps.filter(isFound).length;
  element("found").textContent = view.query === "" ? "" : `${counted(count, "step")} found`;
  draw();
});
// Enter goes from one step that was found to the next.
element("search").addEventListener("keydown", (event) => {
  const found = plan.steps.filter(isFound);
  if (event.key !== "Enter" || found.length === 0) return;
  view.pointed = found[(found.indexOf(view.pointed) + 1) % found.length];
  const span = Math.min(Math.max(12 * (view.pointed.to - view.pointed.from), 100), whole);
  show((view.pointed.from + view.pointed.to - span) / 2, span);
});
addEventListener("resize", draw);

const waitCount = plan.steps.reduce((sum, step) => sum + step.waits.length, 0);
const criticalCount = plan.steps.filter((step) => step.critical).length;
element("summary").textContent = [
  `${counted(plan.steps.length, "step")} on ${counted(plan.streams.length, "stream")}`,
  counted(waitCount, "wait"),
  `critical path of ${counted(criticalCount, "step")} and ${timeText(plan.time)}`,
  `arena of ${bytesText(plan.arena)}`,
].join(" · ");
draw();
