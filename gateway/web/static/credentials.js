// The token is kept in localStorage, which belongs to this port alone. A cookie would go to every port of the host.
export const token = () => localStorage.getItem("token") ?? "";
export const authorization = () => ({ Authorization: `Bearer ${token()}` });

// Only for a page that the dashboard has let in, so that no link can replace the token with a wrong one.
export function keepToken() {
  const given = new URL(location).searchParams.get("token");
  if (given) localStorage.setItem("token", given);
}

// Gives an address that opens once without a header.
export async function withTicket(href) {
  const response = await fetch("/ticket", { method: "POST", headers: authorization() });
  const text = await response.text();
  if (!response.ok) throw new Error(text);
  const address = new URL(href);
  address.searchParams.delete("token");
  address.searchParams.set("ticket", text);
  return address.href;
}
