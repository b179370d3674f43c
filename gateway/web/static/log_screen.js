// Shows the lines of a log. The server has drawn them, and has left only the codes for colours in them.
const level = (step) => (step ? 55 + 40 * step : 0);

// Any colour has to be readable on both themes.
function readable(red, green, blue) {
  const colour = `rgb(${red} ${green} ${blue})`;
  return `light-dark(oklch(from ${colour} min(l, 0.5) c h), oklch(from ${colour} max(l, 0.72) c h))`;
}

function ofPalette(index) {
  if (index < 16) return `var(--ansi-${index % 8})`;
  if (index >= 232) return readable(...Array(3).fill(8 + 10 * (index - 232)));
  return readable(...[36, 6, 1].map((weight) => level(Math.floor((index - 16) / weight) % 6)));
}

function restyle(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    if (code === 38 || code === 48) {
      const colour = codes.shift() === 5 ? ofPalette(codes.shift()) : readable(...codes.splice(0, 3));
      if (code === 38) style.color = colour;
    }
    if (code === 0 || code === 39) style.color = "";
    if (code === 0 || code === 22) style.fontWeight = "";
    if (code === 1) style.fontWeight = "700";
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) style.color = ofPalette(code % 10);
  }
}

function asElements(lines) {
  const style = { color: "", fontWeight: "" };
  return lines.map((line) => {
    const element = document.createElement("div");
    line.split(/\x1b\[([0-9;:]*)m/).forEach((part, at) => {
      if (at % 2) return restyle(style, part.split(/;|:+/).map(Number));
      if (!part || !(style.color || style.fontWeight)) return element.append(part);
      Object.assign(element.appendChild(Object.assign(document.createElement("span"), { textContent: part })).style, style);
    });
    return element;
  });
}

export class Screen {
  #open = [];

  constructor(element) { this.element = element; }

  get lines() { return this.element.childElementCount; }

  replace(pieces) {
    this.element.replaceChildren();
    for (const piece of pieces) this.append(piece);
  }

  append(piece) {
    for (const line of this.#open) line.remove();
    this.#open = asElements(piece.open);
    for (const line of [...asElements(piece.lines), ...this.#open]) this.element.append(line);
  }
}
