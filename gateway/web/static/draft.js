// Going back to the job form brings back what was typed. Its key is new, so it may be submitted again.
const form = () => document.getElementById("job-form");
const name = () => `draft${location.search}`;

function restore() {
  const draft = form() && JSON.parse(sessionStorage.getItem(name()));
  if (!draft) return;
  for (const field of form().querySelectorAll("[name]:not([type=hidden])")) {
    if (field.matches("[type=radio], [type=checkbox]")) field.checked = field.value === draft[field.name];
    else if ((field.value = draft[field.name] ?? "")) field.closest("details").open = true;
  }
  form().dispatchEvent(new Event("input"));
}

document.addEventListener("input", (event) => {
  if (form()?.contains(event.target)) sessionStorage.setItem(name(), JSON.stringify(Object.fromEntries(new FormData(form()))));
});
// After htmx has wired the preview up again.
document.addEventListener("htmx:historyRestore", () => setTimeout(restore, 50));
addEventListener("load", () => performance.getEntriesByType("navigation")[0].type !== "navigate" && restore());
