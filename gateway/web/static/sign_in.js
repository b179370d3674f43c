// A reload or a new tab comes without the token. This asks again with a ticket.
import { withTicket } from "./credentials.js";

try {
  location.replace(await withTicket(location.href));
} catch (error) {
  Object.assign(document.getElementById("refusal"), { textContent: error.message, hidden: false });
}
