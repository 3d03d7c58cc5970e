// A durable subscription is known by its client ID and its name, so the ID must outlive the page.
const clientId = (localStorage.clientId ??= `browser-${crypto.randomUUID()}`);
const port = Number(new URLSearchParams(location.search).get("port") ?? 61614);
const statusLine = document.querySelector("[role=status]");
let receipts = 0;
let refusal = null;

const client = new StompJs.Client({
  brokerURL: `ws://${location.hostname}:${port}`,
  connectHeaders: { "client-id": clientId },
  reconnectDelay: 1000,
  onConnect: subscribe,
  onStompError: (frame) => (statusLine.textContent = refusal = frame.headers.message),
  onWebSocketClose() {
    // A browser does not tell a page why a handshake failed.
    statusLine.textContent =
      refusal ?? `Not connected. Is the broker running, with ${origin} in ws_allowed_origins?`;
    refusal = null;
  },
});
client.activate();

function subscribe() {
  client.subscribe("/topic/news", show, {
    "activemq.subscriptionName": "news",
    ack: "client-individual",
    receipt: onReceipt(() => (statusLine.textContent = "Subscribed.")),
  });
}

function show(message) {
  const item = document.createElement("li");
  item.textContent = message.body;
  document.querySelector("ol").append(item);
  // Until it is acknowledged, a message comes again after a reload.
  message.ack({ receipt: onReceipt(() => item.classList.add("acknowledged")) });
}

function onReceipt(callback) {
  const id = `receipt-${++receipts}`;
  client.watchForReceipt(id, callback);
  return id;
}
