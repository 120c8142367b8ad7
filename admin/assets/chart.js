import { h } from "./dom.js";

// A Timeline is the x-axis that all charts share. Its cursor is an offset back from the newest point, or null.
export class Timeline {
  constructor(traffic, cursorOffset, moveCursor) {
    this.traffic = traffic;
    this.pointCount = traffic.seconds.length;
    this.maxX = traffic.span / traffic.step - 1;
    this.cursorOffset = cursorOffset !== null && cursorOffset < this.pointCount ? cursorOffset : null;
    this.moveCursor = moveCursor;
  }

  // cursorIndex is the index of the point under the cursor, or null.
  get cursorIndex() {
    return this.cursorOffset === null ? null : this.pointCount - 1 - this.cursorOffset;
  }

  toRates(counts) {
    return counts.map((count, i) => count / (this.traffic.seconds[i] || 1));
  }

  // findMaxY returns a round rate above the series, whose half is round too.
  findMaxY({ admitted, refused }) {
    const peak = Math.max(0.1, ...this.toRates(admitted.map((count, i) => count + refused[i])));
    const magnitude = 10 ** Math.floor(Math.log10(peak));
    return magnitude * [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10].find((step) => step * magnitude >= peak);
  }

  // renderChart stacks admitted requests, 429s and 503s. The main chart has a grid, and is focusable.
  renderChart(series, label, isMain = false) {
    const maxY = this.findMaxY(series);
    const toX = (i) => this.maxX - (this.pointCount - 1 - i);
    const toPoints = (counts) => this.toRates(counts).map((rate, i) => `${toX(i)} ${(100 - (100 * rate) / maxY).toFixed(1)}`);
    const renderLayer = (tone, lowerCounts, upperCounts) => (tone === "admitted" || upperCounts.some((count, i) => count > lowerCounts[i])) && [
      h(`path.area.${tone}`, { d: `M${toPoints(upperCounts).join("L")}L${toPoints(lowerCounts).toReversed().join("L")}z` }),
      h(`path.edge.${tone}`, { d: `M${toPoints(upperCounts).join("L")}` }),
    ];
    const { admitted, refused, unavailable } = series;
    const totals = admitted.map((count, i) => count + refused[i]);
    const without503 = totals.map((count, i) => count - unavailable[i]);
    const outages = this.traffic.withoutRedis.map((count, i) => (count ? `M${Math.max(toX(i) - 1, 0)} 0h1v100h-1z` : "")).join("");

    const svg = h("svg", { viewBox: `0 0 ${this.maxX} 100`, preserveAspectRatio: "none", "aria-hidden": "true" },
      (isMain ? [0, 50, 100] : [100]).map((y) => h("line.grid", { x2: this.maxX, y1: y, y2: y })),
      this.pointCount > 0 && [
        isMain && h("path.outage", { d: outages }),
        renderLayer("unavailable", without503, totals),
        renderLayer("refused", admitted, without503),
        renderLayer("admitted", admitted.map(() => 0), admitted),
      ],
      this.cursorOffset !== null && h("line.cursor", { x1: toX(this.cursorIndex), x2: toX(this.cursorIndex), y2: 100 }));

    return h("div.chart", {
      role: "img", "aria-label": label, tabindex: isMain && 0,
      onpointermove: (event) => this.handlePointer(event),
      onpointerleave: () => this.moveCursor(null),
      onblur: () => this.moveCursor(null),
      onkeydown: (event) => this.handleKey(event),
    }, svg);
  }

  handlePointer(event) {
    const box = event.currentTarget.getBoundingClientRect();
    this.moveCursor(Math.max(Math.round(((box.right - event.clientX) / box.width) * this.maxX), 0));
  }

  handleKey(event) {
    const offset = { ArrowLeft: (this.cursorOffset ?? -1) + 1, ArrowRight: (this.cursorOffset ?? 0) - 1, Home: this.pointCount, End: 0 }[event.key];
    if (offset === undefined) return;
    event.preventDefault();
    this.moveCursor(Math.max(Math.min(offset, this.pointCount - 1), 0));
  }
}
