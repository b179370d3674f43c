// The dock of terminals. It lies outside the page, so its shells go on while it is minimised and the page changes.
import { token } from "./credentials.js";

class Shell {
  constructor(dock, address, title) {
    this.tab = Object.assign(document.createElement("button"), { type: "button", role: "tab", textContent: title });
    this.screen = Object.assign(document.createElement("div"), { role: "tabpanel", ariaLabel: title });
    dock.querySelector("[role=tablist]").append(this.tab);
    dock.querySelector(".screens").append(this.screen);
    this.address = address;
  }

  connect() {
    const fontFamily = getComputedStyle(this.screen).getPropertyValue("--mono");
    this.terminal = new Terminal({ fontFamily, fontSize: 13, scrollback: 5000, theme: { background: "#11151c" } });
    this.fit = new FitAddon.FitAddon();
    this.terminal.loadAddon(this.fit);
    this.terminal.attachCustomKeyEventHandler((event) => !isDockKey(event));
    this.terminal.open(this.screen);
    this.fit.fit();
    const { rows, cols } = this.terminal;
    this.socket = new WebSocket(`ws://${location.host}${this.address}&rows=${rows}&columns=${cols}&token=${token()}`);
    this.socket.binaryType = "arraybuffer";
    this.socket.onmessage = (event) => this.terminal.write(new Uint8Array(event.data));
    this.socket.onclose = () => this.terminal.write("\r\n\x1b[2m[The shell has ended.]\x1b[0m");
    this.terminal.onData((keys) => this.send(new TextEncoder().encode(keys)));
    this.terminal.onResize(({ rows, cols }) => this.send(JSON.stringify({ rows, columns: cols })));
    this.terminal.focus();
  }

  get alive() { return this.socket.readyState <= WebSocket.OPEN; }

  send(message) {
    if (this.socket.readyState === WebSocket.CONNECTING) this.socket.addEventListener("open", () => this.send(message));
    else if (this.alive) this.socket.send(message);
  }

  close() {
    this.socket.onclose = this.socket.onmessage = null;
    this.socket.close();
    this.terminal.dispose();
    this.tab.remove();
    this.screen.remove();
  }
}

const isDockKey = (event) => event.ctrlKey && event.code === "Backquote";

customElements.define("terminal-dock", class extends HTMLElement {
  shells = [];

  connectedCallback() {
    document.addEventListener("click", (event) => {
      const opener = event.target.closest("[data-terminal]");
      if (opener) this.open(opener.dataset.terminal, opener.dataset.title);
    });
    // A terminal takes the Tab key, so the keyboard needs another way out.
    document.addEventListener("keydown", (event) => {
      if (!isDockKey(event) || this.hidden) return;
      if (event.target.closest(".xterm")) this.current.tab.focus();
      else this.select(this.current);
    });
    this.querySelector("[data-minimise]").onclick = () =>
      this.classList.contains("minimised") ? this.select(this.current) : this.minimise(true);
    this.querySelector("[data-close]").onclick = () => this.closeCurrent();
    new ResizeObserver(([entry]) => entry.contentRect.height && this.current?.fit?.fit()).observe(this.querySelector(".screens"));
    addEventListener("beforeunload", (event) => {
      if (this.shells.some((shell) => shell.alive)) event.preventDefault();
    });
  }

  open(address, title) {
    const shell = new Shell(this, address, `${(this.opened = (this.opened ?? 0) + 1)}: ${title}`);
    shell.tab.onclick = () => this.select(shell);
    this.shells.push(shell);
    this.hidden = false;
    this.select(shell);
    shell.connect();
  }

  select(chosen) {
    this.current = chosen;
    this.minimise(false);
    for (const shell of this.shells) {
      shell.tab.ariaSelected = shell === chosen;
      shell.screen.hidden = shell !== chosen;
    }
    chosen.fit?.fit();
    chosen.terminal?.focus();
  }

  minimise(minimised) {
    this.classList.toggle("minimised", minimised);
    this.querySelector("[data-minimise]").textContent = minimised ? "Restore" : "Minimise";
  }

  closeCurrent() {
    this.current.close();
    this.shells = this.shells.filter((shell) => shell !== this.current);
    this.hidden = !this.shells.length;
    this.current = null;
    if (this.hidden) document.getElementById("main").focus();
    else this.select(this.shells.at(-1));
  }
});
