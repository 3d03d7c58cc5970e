// The worker that test_workers.py describes, with rhea.
const { once } = require("node:events");
const rhea = require("rhea");
const WebSocket = require("ws");

const [url, name, job] = process.argv.slice(2);
const { protocol, hostname, port } = new URL(url);
const container = rhea.create_container({ id: name });
const connection = container.connect({
  reconnect: false,
  ...(protocol === "ws:"
    ? { connection_details: container.websocket_connect(WebSocket)(url, ["amqp"]) }
    : { host: hostname, port }),
});

async function attach(source, options = {}) {
  const receiver = connection.open_receiver({
    source,
    credit_window: 0,
    autoaccept: false,
    ...options,
  });
  await once(receiver, "receiver_open");
  return receiver;
}

async function next(receiver) {
  receiver.add_credit(1);
  const [context] = await once(receiver, "message");
  return context;
}

async function send(address, message) {
  const sender = connection.open_sender(address);
  await once(sender, "sendable");
  sender.send({ durable: true, ...message });
  await once(sender, "accepted");
}

const subscribe = () =>
  attach(
    {
      address: `topic://${name}.orders`,
      durable: 2,
      expiry_policy: "never",
      filter: rhea.filter.selector("wanted = TRUE"),
    },
    { name: "sub" },
  );

const jobs = {
  subscribe,

  async answer() {
    const receiver = await subscribe();
    for (let count = 0; count < 2; count++) {
      const { message, delivery } = await next(receiver);
      delivery.accept();
      await send(message.reply_to, {
        body: message.body,
        correlation_id: message.message_id,
        application_properties: { n: message.application_properties.n * 2 },
      });
    }
  },

  async settle() {
    const receiver = await attach(name);
    for (const settle of [
      (delivery) => delivery.release(),
      (delivery) => delivery.modified({ delivery_failed: true }),
      (delivery) => delivery.reject({ condition: "amqp:internal-error" }),
    ]) {
      const { message, delivery } = await next(receiver);
      console.log(String(message.delivery_count ?? 0));
      settle(delivery);
    }
  },

  async ask() {
    const replies = await attach({ dynamic: true });
    await send(name, { body: "馒头".repeat(50_000), reply_to: replies.source.address });
    const { message, delivery } = await next(replies);
    delivery.accept();
    console.log(message.body);
  },
};

// rhea writes an outcome on the next tick, and the close must come after it.
jobs[job]().then(() => setImmediate(() => connection.close()));
