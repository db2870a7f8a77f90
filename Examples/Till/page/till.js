// An ordinary page, with no service worker and no queue of its own. Three things are for the gateway: it names the
// cashier in Netqueue-Identity, gives each sale a key, and takes a 202 to mean "saved, and will be sent".

const element = (id) => document.getElementById(id);
const say = (text) => (element("notice").textContent = text);
let session = JSON.parse(localStorage.getItem("session"));

function call(path, { headers, ...options } = {}) {
  const login = { Authorization: `Bearer ${session.token}`, "Netqueue-Identity": session.cashier };
  return fetch(path, { ...options, headers: { ...login, ...headers } });
}

async function logIn(event) {
  event.preventDefault();
  const body = JSON.stringify(Object.fromEntries(new FormData(event.target)));
  const response = await fetch("/login", { method: "POST", body });
  if (!response.ok) return say(response.status === 401 ? "Wrong name or PIN." : "Logging in needs the server.");
  session = await response.json();
  localStorage.setItem("session", JSON.stringify(session));
  event.target.reset();
  // This request also shows the gateway the new token, which frees the sales that were waiting for it.
  await showProducts();
}

async function showProducts() {
  const response = await call("/products");
  if (!response.ok) return say(response.status === 401 ? "Please log in again." : "The prices cannot be loaded.");
  const buttons = (await response.json()).map((product) => {
    const button = Object.assign(document.createElement("button"), { id: product.sku, onclick: () => sell(product) });
    button.textContent = `${product.name} ${(product.cents / 100).toFixed(2)}`;
    return button;
  });
  element("products").replaceChildren(...buttons);
  const isOffline = response.headers.get("Cache-Status")?.includes("detail=offline");
  say(`Serving as ${session.cashier}${isOffline ? ", offline" : ""}.`);
}

async function sell(product) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": crypto.randomUUID() };
  const response = await call("/sales", { method: "POST", headers, body: JSON.stringify({ sku: product.sku }) });
  if (!response.ok) return say(response.status === 401 ? "Please log in again." : "The sale was not recorded.");
  const line = element("sales").appendChild(document.createElement("li"));
  if (response.status !== 202) return void (line.textContent = `${product.name}: delivered`);
  for (let state = "waiting"; ; ) {
    line.textContent = `${product.name}: ${state}`;
    if (["delivered", "failed", "cancelled"].includes(state)) return;
    ({ state } = await (await fetch(`${response.headers.get("Location")}?wait=30s`)).json());
  }
}

element("login").onsubmit = logIn;
if (session) showProducts();
else say("Please log in.");
