// What every page does: the theme, live updates that leave the reader in peace, and keys.
import { authorization, keepToken, withTicket } from "./credentials.js";

const NO_ANSWER = 'The dashboard does not answer. Check "gateway ui" and your ssh tunnel. Jobs go on.';
const root = document.documentElement;
const offline = document.getElementById("offline");
const on = (name, listener) => document.addEventListener(name, listener);
const isPoll = (event) => (event.detail.requestConfig?.elt ?? event.detail.elt)?.hasAttribute("data-poll");

keepToken();
on("htmx:configRequest", (event) => Object.assign(event.detail.headers, authorization()));
on("htmx:historyCacheMiss", (event) => event.detail.xhr.setRequestHeader("Authorization", authorization().Authorization));

// A download goes straight to its file. By way of the page that signs in, it would end the terminals.
on("click", async (event) => {
  const link = event.target.closest('a[hx-boost="false"]:not([target], [href^="#"])');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  try {
    Object.assign(link.cloneNode(), { href: await withTicket(link.href) }).click();
  } catch (error) {
    tell(error instanceof TypeError ? NO_ANSWER : error.message);
  }
});

// Neither a credential nor the answer to an action belongs in the history.
function tidyAddress() {
  const address = new URL(location);
  for (const name of ["token", "ticket", "done"]) address.searchParams.delete(name);
  if (address.href !== location.href) history.replaceState(history.state, "", address);
}
tidyAddress();
on("htmx:afterSettle", tidyAddress);

// An update changes only what differs. What the reader is typing or choosing stays as it is.
Idiomorph.defaults.callbacks.beforeNodeMorphed = (old) => !(old === document.activeElement && old.matches("input"));
Idiomorph.defaults.callbacks.beforeAttributeUpdated = (name) => name !== "open";

root.style.colorScheme = localStorage.getItem("theme") ?? "";

on("click", (event) => {
  if (event.target.closest("[data-theme-switch]")) {
    const dark = root.style.colorScheme ? root.style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", (root.style.colorScheme = dark ? "light" : "dark"));
  }
  const copier = event.target.closest("[data-copy]");
  if (copier) navigator.clipboard.writeText(copier.dataset.copy).then(() => (copier.textContent = "Copied"));
});

on("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

function tell(message) {
  offline.textContent = message;
  offline.hidden = !message;
}

// An update would drop a search under way, or take a button from under the pointer.
let pressing = false;
on("pointerdown", () => (pressing = true));
for (const name of ["pointerup", "pointercancel", "contextmenu", "change"]) on(name, () => (pressing = false));
const isBusy = () => pressing || document.querySelector("[role=search].htmx-request");

// The events of a part that has left the page do not reach the document, so the part itself drops a late answer.
function dropIfGone(event) {
  if (!event.currentTarget.isConnected) event.detail.shouldSwap = false;
}

on("htmx:beforeRequest", (event) => {
  if (isPoll(event) && document.hidden) event.preventDefault();
  event.detail.target.addEventListener("htmx:beforeSwap", dropIfGone);
});
// The list of submissions updates by itself on every page, and must not take back what the page has told.
const isQuiet = (event) => event.detail.target.id === "submissions";
on("htmx:sendError", (event) => isQuiet(event) || tell(NO_ANSWER));

// An update may move an element, which costs it its selection and its scroll.
function keepPlace(part) {
  const { anchorNode, anchorOffset, focusNode, focusOffset, isCollapsed } = getSelection();
  const scrolled = [...part.querySelectorAll("*")].filter((each) => each.scrollLeft).map((each) => [each, each.scrollLeft]);
  const fits = (node, offset) => node.isConnected && offset <= (node.length ?? node.childNodes.length);
  queueMicrotask(() => {
    for (const [each, left] of scrolled) each.scrollLeft = left;
    if (isCollapsed || !fits(anchorNode, anchorOffset) || !fits(focusNode, focusOffset)) return;
    getSelection().setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
  });
}

let restore = [];
on("htmx:beforeSwap", (event) => {
  const { xhr, target } = event.detail;
  const isPage = xhr.getResponseHeader("content-type")?.startsWith("text/html");
  const failedPart = target.id !== "page" && xhr.status >= 400;
  if (!isQuiet(event)) tell(!isPage ? xhr.responseText : failedPart ? "This page could not be updated. Reload it to see why." : "");
  event.detail.shouldSwap = isPage && !failedPart && !(isPoll(event) && isBusy());
  if (isPoll(event)) keepPlace(target);
  restore = target.id === "preview" ? [...target.querySelectorAll("details[id]")].map(({ id, open }) => ({ id, open })) : [];
});
on("htmx:afterSwap", (event) => {
  for (const before of restore) Object.assign(document.getElementById(before.id) ?? {}, before);
  if (event.target.id === "page" && document.activeElement === document.body) {
    (document.querySelector("[autofocus]") ?? document.getElementById("main")).focus({ preventScroll: true });
  }
});
