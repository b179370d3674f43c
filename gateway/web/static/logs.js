// Shows a window onto a log of any size, and moves it as the reader scrolls. A position has an offset in each stream.
import { authorization } from "./credentials.js";
import { Screen } from "./log_screen.js";

const MOST_LINES = 12000;
const MOST_TEXT = 8e6;
const NEAR = 400;
const total = (position) => position[0] + position[1];

function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

customElements.define("log-view", class extends HTMLElement {
  pieces = [];
  #turn = Promise.resolve();
  #jumps = 0; // That wait for their turn. Reading on through a long progress bar gives way to them.

  connectedCallback() {
    this.text = this.querySelector("pre");
    this.screen = new Screen(this.text);
    this.addEventListener("click", (event) => this[event.target.dataset.do]?.());
    this.querySelector("[type=search]").addEventListener("change", (event) => this.search(event.target.value));
    this.querySelector("[type=search]").addEventListener("input", (event) => event.target.value || this.search(""));
    this.text.addEventListener("scroll", () => {
      if (this.following && this.below > 40 && !this.moving) this.setFollowing(false);
      if (!this.following && !this.moving) this.inTurn(() => this.fillEdges());
    });
    this.bottom();
    this.tick();
  }

  get start() { return this.pieces[0]?.start ?? [0, 0]; }
  get end() { return this.pieces.at(-1)?.end ?? [0, 0]; }
  get below() { return this.text.scrollHeight - this.text.scrollTop - this.text.clientHeight; }
  get hasMore() { return total(this.size) - total(this.end) > 6; } // Less may be half a character in each stream.
  get mayReadOn() { return this.isConnected && !this.#jumps; }
  get isTooLong() { return this.screen.lines > MOST_LINES || this.pieces.reduce((sum, each) => sum + each.length, 0) > MOST_TEXT; }

  // One move at a time, so that pieces stay in order.
  inTurn(move) {
    const run = async () => {
      this.moving = true;
      await move();
      this.describe();
    };
    const failed = () => (this.querySelector("[role=status]").textContent = "The log could not be read");
    return (this.#turn = this.#turn.then(run).catch(failed).finally(() => (this.moving = false)));
  }

  jump(move) {
    this.#jumps++;
    return this.inTurn(() => (this.#jumps--, move()));
  }

  async ask(what, more, options = {}) {
    const headers = { ...authorization(), "Content-Type": "application/json" };
    const response = await fetch(`${this.dataset.job}/${what}?${this.dataset.query}&${new URLSearchParams(more)}`, { headers, ...options });
    if (!response.ok) throw new Error(response.statusText);
    return response.json();
  }

  async read(position = {}, carry = {}) {
    const piece = await this.ask("log-lines/draw", position, { method: "POST", body: JSON.stringify(carry) });
    Object.assign(this, { size: piece.size, ended: piece.ended });
    return { ...piece, length: piece.lines.reduce((sum, line) => sum + line.length, 0) };
  }

  show(pieces) {
    this.screen.replace((this.pieces = pieces));
    const marked = this.marked && [...this.text.children].find((line) => line.textContent === this.marked);
    if (marked) marked.classList.add("match");
  }

  // Changes what lies above the reader, and keeps them on their line.
  showInPlace(pieces) {
    const below = this.below;
    this.show(pieces);
    this.text.scrollTop += this.below - below;
  }

  async later() {
    const piece = await this.read({ start: this.end }, this.pieces.at(-1)?.carry);
    if (piece.attempt !== this.pieces[0]?.attempt) return this.showEnd();
    if (total(piece.end) === total(piece.start)) return false;
    this.pieces.push(piece);
    this.screen.append(piece);
    if (this.isTooLong && this.pieces.length > 2) this.showInPlace(this.pieces.slice(Math.floor(this.pieces.length / 2)));
    return true;
  }

  // Takes twice as much each time that a progress bar has left too few new lines.
  async earlier() {
    for (let count = 1, had = this.screen.lines; total(this.start) > 0 && this.screen.lines < had + 60 && this.mayReadOn; count *= 2) {
      const pieces = [...this.pieces];
      for (let more = 0; more < count && total(pieces[0].start) > 0 && this.mayReadOn; more++) pieces.unshift(await this.read({ end: pieces[0].start }));
      this.showInPlace(pieces);
      if (this.isTooLong) break;
    }
    if (this.isTooLong && this.pieces.length > 2) {
      const top = this.text.scrollTop;
      this.show(this.pieces.slice(0, Math.ceil(this.pieces.length / 2)));
      this.text.scrollTop = top;
    }
  }

  async fillEdges() {
    if (this.text.scrollTop < NEAR) await this.earlier();
    while (this.below < NEAR && this.hasMore && !this.isTooLong && this.mayReadOn && (await this.later()));
  }

  async showEnd() {
    this.show([await this.read()]);
    if (this.screen.lines < 60) await this.earlier();
    this.text.scrollTop = this.text.scrollHeight;
  }

  async tick() {
    await new Promise((resolve) => setTimeout(resolve, 1000));
    await this.inTurn(async () => {
      if (!this.following || document.hidden) return;
      await this.later();
      if (this.hasMore && total(this.size) - total(this.end) > 1e6) await this.showEnd();
      if (this.following && getSelection().isCollapsed) this.text.scrollTop = this.text.scrollHeight;
      if (this.ended && !this.hasMore) this.following = false;
    });
    if (this.isConnected) this.tick();
  }

  describe() {
    const [start, end, whole] = [this.start, this.end, this.size ?? [0, 0]].map(total);
    const said = {
      "[data-place]": (end - start < whole ? `${size(start)} to ${size(end)} of ` : "") + size(whole),
      "[data-do=toggle]": this.following ? "Pause" : "Follow",
      "[role=status]": this.ended ? "The job has ended" : this.following ? "Following" : "Paused",
    };
    for (const [part, text] of Object.entries(said)) {
      if (this.querySelector(part).textContent !== text) this.querySelector(part).textContent = text;
    }
  }

  setFollowing(following) {
    this.following = following;
    this.describe();
  }

  toggle() { return this.following ? this.setFollowing(false) : this.bottom(); }

  top() { return this.goTo([0, 0]); }

  bottom() {
    return this.jump(async () => {
      await this.showEnd();
      this.following = true;
    });
  }

  goTo(start, findLine) {
    this.setFollowing(false);
    return this.jump(async () => {
      this.marked = null;
      this.show([await this.read({ start })]);
      const line = findLine?.([...this.text.children]);
      line?.classList.add("match");
      this.marked = line?.textContent; // Reading what lies above draws all lines anew.
      this.text.scrollTop = line ? line.offsetTop - this.text.clientHeight / 3 : 0;
      if (!line) await this.fillEdges();
    });
  }

  async search(text) {
    const list = this.querySelector(".matches");
    list.hidden = !text;
    if (!text) return;
    list.textContent = "Searching…";
    const matches = await this.ask("log-matches", { text }).catch(() => null);
    if (this.querySelector("[type=search]").value !== text) return;
    const holds = (line) => line.textContent.toLowerCase().includes(text.toLowerCase());
    const buttons = (matches ?? []).map((match, at) => {
      const before = matches.slice(0, at).filter((each) => `${each.start}` === `${match.start}`).length;
      const onclick = () => this.goTo(match.start, (lines) => lines.filter(holds).slice(0, before + 1).at(-1));
      return Object.assign(document.createElement("button"), { type: "button", className: "quiet mono", textContent: match.line, onclick });
    });
    const count = !matches ? "The search failed." : `${matches.length < 200 ? "" : "The first "}${matches.length} matching line${matches.length === 1 ? "" : "s"}`;
    list.replaceChildren(Object.assign(document.createElement("small"), { textContent: count }), ...buttons);
    buttons[0]?.click();
  }
});
