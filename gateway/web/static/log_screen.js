// Turns a log's text into the lines that a terminal would have left. xterm.js does the work, unseen and very wide.
const COLUMNS = 400;
const ROWS = 50;

function styleOf(cell) {
  let colour = "";
  if (cell.isFgRGB()) colour = `#${cell.getFgColor().toString(16).padStart(6, "0")}`;
  else if (cell.isFgPalette() && cell.getFgColor() < 16) colour = `var(--ansi-${cell.getFgColor() % 8})`;
  return (colour && `color:${colour};`) + (cell.isBold() ? "font-weight:700" : "");
}

export class Screen {
  #terminal;
  #settled = 0; // The rows before this one have been drawn, and the cursor cannot reach them any more.
  #openLines = 0;

  constructor(element) { this.element = element; }

  get lines() { return this.element.childElementCount; }

  async replace(text) {
    this.#terminal?.dispose();
    this.#terminal = new Terminal({ cols: COLUMNS, rows: ROWS, scrollback: 1e6, convertEol: true, logLevel: "off" });
    await this.#write(text);
    this.#settled = this.#openLines = 0;
    this.element.replaceChildren();
    this.#draw();
  }

  async append(text) {
    await this.#write(text);
    this.#draw();
  }

  // A log keeps what a program wipes from the screen.
  #write(text) {
    return new Promise((done) => this.#terminal.write(text.replace(/\x1b(\[[0-9;]*[HJ]|\[\?(47|104[79])[hl]|c)/g, ""), done));
  }

  // Leaves alone the lines that are as they were, and with them the reader's selection.
  #draw() {
    const buffer = this.#terminal.buffer.active;
    const shown = this.element.children;
    let at = shown.length - this.#openLines;
    let end = buffer.length;
    while (end > this.#settled && !buffer.getLine(end - 1).translateToString(true)) end--;
    this.#openLines = 0;
    for (let row = this.#settled; row < end; at++) {
      const rows = [buffer.getLine(row++)];
      while (row < end && buffer.getLine(row).isWrapped) rows.push(buffer.getLine(row++));
      const line = this.#asElement(rows, buffer.getNullCell());
      if (!shown[at]) this.element.append(line);
      else if (shown[at].innerHTML !== line.innerHTML) shown[at].replaceWith(line);
      if (row < buffer.baseY) this.#settled = row;
      else this.#openLines++;
    }
    while (shown[at]) shown[at].remove();
  }

  #asElement(rows, cell) {
    const runs = [];
    for (const row of rows) {
      let left = row.translateToString(row === rows.at(-1)).length;
      for (let column = 0; left > 0 && column < COLUMNS; column++) {
        if (!row.getCell(column, cell).getWidth()) continue; // The second half of a wide character.
        const [text, style] = [cell.getChars() || " ", styleOf(cell)];
        if (runs.at(-1)?.style === style) runs.at(-1).text += text;
        else runs.push({ text, style });
        left -= text.length;
      }
    }
    const line = document.createElement("div");
    line.append(...runs.map(({ text, style }) => (style ? Object.assign(document.createElement("span"), { textContent: text, style }) : text)));
    return line;
  }
}
