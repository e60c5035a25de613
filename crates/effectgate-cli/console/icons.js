// Line icons on a grid of 24.

import { svg } from "./dom.js";

const RING = "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18";
const PATHS = {
  inbox: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  history: "M4 4v16h16M9 16v-5M13.5 16V7M18 16v-7",
  tools: "M8 7l-5 5 5 5M16 7l5 5-5 5M13.5 5l-3 14",
  key: "M8 11a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M11.3 12.2L20 4M16.5 7.5l3 3",
  run: `${RING}M10 8.5l5.5 3.5-5.5 3.5z`,
  clock: `${RING}M12 7.5V12l3 2`,
  call: "M4 12h15M13 6l6 6-6 6",
  plan: "M9 6h11M9 12h11M9 18h11M4.5 6h.01M4.5 12h.01M4.5 18h.01",
  question: "M4 5h16v11h-8l-5 4v-4H4zM8.5 10.5h.01M12 10.5h.01M15.5 10.5h.01",
  unknown: "M12 4l9.5 16h-19zM12 10.5v4M12 17.2h.01",
  check: "M5 12.5l4.5 4.5L19 7.5",
  alert: `${RING}M12 7.5v5.5M12 16.3h.01`,
  search: "M10.5 4a6.5 6.5 0 1 0 0 13 6.5 6.5 0 0 0 0-13M15.5 15.5L20 20",
  back: "M14 6l-6 6 6 6",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  keyboard: "M3 6h18v12H3zM7 10h.01M12 10h.01M17 10h.01M8 14.5h8",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const attributes = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" };
  return svg("svg", attributes, svg("path", { d: PATHS[name] }));
}
