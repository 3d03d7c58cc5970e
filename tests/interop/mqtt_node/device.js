// Usage: node device.js WEBSOCKET_URL VERSION NAME COUNT
// The device of mqtt/test_devices.py, with MQTT.js.
"use strict";

const { on, once } = require("node:events");
const mqtt = require("mqtt");

async function main(url, version, name, count) {
  const client = mqtt.connect(`${url}/mqtt`, {
    protocolVersion: { "3.1.1": 4, 5: 5 }[version],
    clientId: name,
    clean: false,
    properties: { sessionExpiryInterval: 3600 },
    reconnectPeriod: 0,
    connectTimeout: 120_000,
  });
  const commands = on(client, "message");
  await once(client, "connect");
  if (count === "0") await client.subscribeAsync(`${name}/commands/+`, { qos: 2 });
  for (let n = 0; n < Number(count); n++) {
    const [topic, payload, { qos }] = (await commands.next()).value;
    await client.publishAsync(`VirtualTopic/${name}`, `${topic} ${qos} ${payload}`, { qos: 2 });
  }
  await client.endAsync();
  process.exitCode = 0;
}

// Node also ends when the connection is lost, since nothing is left to wait for.
process.exitCode = 1;
main(...process.argv.slice(2));
