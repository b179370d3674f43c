// What is typed into the job form stays until it has been submitted: over a reload, a refusal and other pages.
const form = () => document.getElementById("job-form");
const draftOf = (found) => `draft ${found.elements.clone.value}`;

function save() {
  sessionStorage.setItem(draftOf(form()), JSON.stringify(Object.fromEntries(new FormData(form()))));
}

function restore(found) {
  const draft = JSON.parse(sessionStorage.getItem(draftOf(found)));
  if (!draft) return;
  const chosen = found.dataset.chosen.split(" ");
  for (const field of found.querySelectorAll("[name]:not([type=hidden])")) {
    if (chosen.includes(field.name)) continue;
    if (field.matches("[type=radio], [type=checkbox]")) field.checked = field.value === draft[field.name];
    else if ((field.value = draft[field.name] ?? "")) field.closest("details").open = true;
  }
  found.dispatchEvent(new Event("input", { bubbles: true })); // For the preview.
}

function arrive() {
  const found = form();
  if (!found || found.arrived) return;
  found.arrived = true;
  if (!found.hasAttribute("data-refused")) return restore(found);
  save();
  found.querySelector(".error:not(:empty)")?.parentElement.scrollIntoView({ block: "center" });
  if (!found.querySelector(".error:not(:empty)")) document.querySelector("#preview .notice")?.scrollIntoView({ block: "center" });
}

document.addEventListener("input", (event) => form()?.contains(event.target) && save());
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const sender = detail.requestConfig?.elt;
  if (sender?.id === "job-form" && detail.xhr.status === 200) sessionStorage.removeItem(draftOf(sender));
});
// Once htmx has wired the preview up.
document.addEventListener("htmx:load", () => setTimeout(arrive));
document.addEventListener("htmx:historyRestore", () => setTimeout(arrive, 50));
addEventListener("load", () => setTimeout(arrive));
