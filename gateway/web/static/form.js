// The job form. What is typed stays until it has been submitted: over a reload, a refusal and other pages.
const form = () => document.getElementById("job-form");
const draftOf = (found) => `draft ${found.elements.draft.value || found.elements.clone.value}`;
const valuesOf = (found) => Object.fromEntries(new FormData(found));
const SIZES = ["cpu", "memory", "gpu", "gpu_type"];

// The key is part of the draft, so that a submission whose answer was lost cannot run twice.
function save(found) {
  sessionStorage.setItem(draftOf(found), JSON.stringify(valuesOf(found)));
  // A queue in the address would undo this edit at a reload.
  if (!found.elements.draft.value) history.replaceState(history.state, "", found.getAttribute("action"));
}

function fill(found, values, except = []) {
  for (const field of found.querySelectorAll("[name]")) {
    if (except.includes(field.name)) continue;
    if (field.matches("[type=radio], [type=checkbox]")) field.checked = field.value === values[field.name];
    else if ((field.value = values[field.name] ?? "")) field.closest("details")?.setAttribute("open", "");
  }
}

const updatePreview = (found) => found.dispatchEvent(new Event("input", { bubbles: true }));

function restore(found) {
  const draft = JSON.parse(sessionStorage.getItem(draftOf(found)));
  if (!draft) return;
  const [fresh, chosen, address] = [valuesOf(found), found.dataset.chosen.split(" "), location.href];
  fill(found, draft, chosen);
  if (chosen.includes("resources.shape")) makeWayForShape(found);
  const notice = document.getElementById("restored");
  notice.hidden = JSON.stringify({ ...valuesOf(found), key: "" }) === JSON.stringify({ ...fresh, key: "" });
  notice.querySelector("button").onclick = () => {
    fill(found, fresh);
    updatePreview(found);
    sessionStorage.removeItem(draftOf(found));
    history.replaceState(history.state, "", address);
    notice.hidden = true;
  };
  updatePreview(found);
}

// In a job file, amounts and a queue override those of the shape.
function makeWayForShape(found) {
  const shape = found.querySelector("[name='resources.shape'][data-sets]:checked");
  if (!shape) return;
  for (const name of [...SIZES, ...shape.dataset.sets.split(" ")]) {
    const field = found.elements[`resources.${name}`];
    if (field) field.type === "checkbox" ? (field.checked = false) : (field.value = "");
  }
  if (!shape.dataset.queues.split(" ").includes(found.elements.queue.value)) found.elements.queue.value = "";
}

function arrive() {
  const found = form();
  if (!found || found.arrived) return;
  found.arrived = true;
  if (!found.hasAttribute("data-refused")) return restore(found);
  if (found.elements.draft.value) restore(found);
  else save(found);
  const first = document.getElementById("went-through") ?? found.querySelector(".error:not(:empty)")?.parentElement;
  (first ?? document.querySelector("#preview .notice"))?.scrollIntoView({ block: "center" });
}

document.addEventListener(
  "input",
  ({ target }) => {
    if (!form()?.contains(target)) return;
    if (target.name === "resources.shape") makeWayForShape(form());
    save(form());
  },
  { capture: true },
);
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const sender = detail.requestConfig?.elt;
  if (sender?.id === "job-form" && detail.xhr.status === 200) sessionStorage.removeItem(draftOf(sender));
});
document.addEventListener("htmx:afterSettle", ({ target }) => {
  if (target.id !== "preview") return;
  for (const error of form().querySelectorAll(".error:not(:empty)")) error.closest("details").open = true;
});
// Once htmx has wired the preview up.
document.addEventListener("htmx:load", () => setTimeout(arrive));
document.addEventListener("htmx:historyRestore", () => setTimeout(arrive, 50));
addEventListener("load", () => setTimeout(arrive));
