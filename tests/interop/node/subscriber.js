// Usage: node subscriber.js PORT NAME COUNT
// Resumes a durable subscription, prints and acknowledges COUNT messages, and disconnects.
"use strict";

const stompit = require("stompit");

const [port, name, count] = process.argv.slice(2);
let remaining = Number(count);

function failOn(error) {
  if (error) throw error;
}

const server = {
  host: "127.0.0.1",
  port: Number(port),
  connectHeaders: { host: "localhost", "client-id": name },
};
const subscription = {
  destination: `/topic/${name}`,
  ack: "client-individual",
  "activemq.subscriptionName": "sub",
};

stompit.connect(server, (error, client) => {
  failOn(error);
  client.subscribe(subscription, (error, message) => {
    failOn(error);
    message.readString("utf-8", (error, text) => {
      failOn(error);
      if (remaining === 0) return;
      console.log(text);
      client.ack(message);
      if (--remaining === 0) client.disconnect(failOn);
    });
  });
  if (remaining === 0) client.disconnect(failOn);
});
