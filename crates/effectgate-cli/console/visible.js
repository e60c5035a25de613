// Makes invisible characters visible, as `effectgate_core::text::visible` does for the terminal.

// Controls, format characters, private and unassigned ones, every separator but the plain space,
// and the fillers and selectors that are letters or marks by category, yet blank.
const INVISIBLE = /((?:(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]){1,1000})/u;

/** @param {string} run */
function spell(run) {
  return run.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/**
 * The text with `\uXXXX` for each invisible character, for places that take no elements.
 * @param {string} text
 */
export function escaped(text) {
  return text
    .split(INVISIBLE)
    .map((part, index) => (index % 2 ? spell(part) : part))
    .join("");
}

/**
 * The same as nodes. The escapes are marked, so that text which only spells one looks different.
 * @param {string} text
 */
export function visible(text) {
  const nodes = document.createDocumentFragment();
  text.split(INVISIBLE).forEach((part, index) => {
    if (index % 2 === 0) return nodes.append(part);
    const mark = document.createElement("span");
    mark.className = "escape";
    mark.textContent = spell(part);
    nodes.append(mark);
    if (part.includes("\n")) nodes.append(document.createElement("br"));
  });
  return nodes;
}

/**
 * For text whose line breaks are only layout, such as indented JSON.
 * @param {string} text
 */
export function visibleLines(text) {
  const nodes = document.createDocumentFragment();
  text.split(/\r?\n/).forEach((line, index) => nodes.append(index ? "\n" : "", visible(line)));
  return nodes;
}
