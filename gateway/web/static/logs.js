// Shows a window onto each stream of a log, and moves it as the reader scrolls. The log may have any size.
const MOST_PIECES = 6;
const NEAR = 400;

// Without colour codes, and with only the last state of a line that redraws itself.
const readable = (text) =>
  text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split("\n").map((line) => line.replace(/\r$/, "").split("\r").pop()).join("\n");

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

class Pane {
  pieces = [];
  size = 0;
  #turn = Promise.resolve();

  constructor(section) {
    this.section = section;
    this.text = section.querySelector("pre");
  }

  get start() { return this.pieces[0]?.start ?? 0; }
  get end() { return this.pieces.at(-1)?.end ?? 0; }
  get below() { return this.text.scrollHeight - this.text.scrollTop - this.text.clientHeight; }

  // One move at a time, so that pieces stay in order.
  inTurn(move) { return (this.#turn = this.#turn.then(move).catch(() => {})); }

  async read(position = "") {
    const response = await fetch(this.section.dataset.source + position);
    if (!response.ok) throw new Error(response.statusText);
    const piece = await response.json();
    Object.assign(this, { size: piece.size, ended: piece.ended });
    return piece;
  }

  show(pieces) {
    this.pieces = pieces;
    this.text.textContent = readable(pieces.map((piece) => piece.text).join(""));
    this.section.hidden &&= !this.size;
    const part = this.end - this.start < this.size ? `${size(this.start)} to ${size(this.end)} of ` : "";
    this.section.querySelector("small").textContent = part + size(this.size);
  }

  // Changes what lies above the reader, and keeps them on their line.
  showInPlace(pieces) {
    const below = this.below;
    this.show(pieces);
    this.text.scrollTop += this.below - below;
  }

  async top() {
    this.show([await this.read("&start=0")]);
    this.text.scrollTop = 0;
  }

  async bottom() {
    this.show([await this.read()]);
    this.text.scrollTop = this.text.scrollHeight;
  }

  async later() {
    const piece = await this.read(`&start=${this.end}`);
    if (piece.attempt !== this.pieces[0]?.attempt) return this.bottom();
    if (!piece.text) return;
    const last = this.pieces.at(-1);
    const joined = piece.end - last.start < 65536 && { ...last, end: piece.end, text: last.text + piece.text };
    this.show(joined ? [...this.pieces.slice(0, -1), joined] : [...this.pieces, piece]);
    if (this.pieces.length > MOST_PIECES) this.showInPlace(this.pieces.slice(1));
  }

  async earlier() {
    this.showInPlace([await this.read(`&end=${this.start}`), ...this.pieces]);
    if (this.pieces.length > MOST_PIECES) this.show(this.pieces.slice(0, -1));
  }

  async follow() {
    await this.later();
    if (this.size - this.end > 3) await this.bottom();
  }

  async fillEdges() {
    if (this.text.scrollTop < NEAR && this.start > 0) await this.earlier();
    else if (this.below < NEAR && this.size - this.end > 3) await this.later();
  }
}

customElements.define("log-view", class extends HTMLElement {
  connectedCallback() {
    this.panes = [...this.querySelectorAll("[data-source]")].map((section) => new Pane(section));
    this.addEventListener("click", (event) => this[event.target.dataset.do]?.());
    for (const pane of this.panes) {
      pane.text.addEventListener("scroll", () => {
        if (this.following && pane.below > 40) this.setFollowing(false);
        if (!this.following) pane.inTurn(() => pane.fillEdges());
      });
    }
    this.bottom();
    this.tick();
  }

  async tick() {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    if (this.following && !document.hidden) {
      await this.each(async (pane) => {
        await pane.follow();
        if (this.following) for (const each of this.panes) each.text.scrollTop = each.text.scrollHeight;
      });
      if (this.panes.every((pane) => pane.ended)) this.setFollowing(false);
    }
    if (this.isConnected) this.tick();
  }

  each(move) { return Promise.all(this.panes.map((pane) => pane.inTurn(() => move(pane)))); }

  setFollowing(following) {
    const ended = this.panes.every((pane) => pane.ended);
    this.following = following;
    this.querySelector("[data-do=toggle]").textContent = following ? "Pause" : "Follow";
    this.querySelector("[role=status]").textContent = ended ? "The job has ended" : following ? "Following" : "Paused";
  }

  toggle() { return this.following ? this.setFollowing(false) : this.bottom(); }

  top() {
    this.setFollowing(false);
    return this.each((pane) => pane.top());
  }

  async bottom() {
    await this.each((pane) => pane.bottom());
    for (const pane of this.panes) pane.text.scrollTop = pane.text.scrollHeight;
    this.setFollowing(true);
  }
});
