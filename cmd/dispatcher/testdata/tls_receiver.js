// A webhook receiver on loopback, with key.pem and certificate.pem from the current folder.
//
//   node tls_receiver.js renegotiate   asks for a client certificate after each request, as IIS does
//   node tls_receiver.js http2         speaks only HTTP/2
const fs = require("node:fs");
const http2 = require("node:http2");
const https = require("node:https");

// Node counts even the renegotiations that it asks for itself against this limit.
require("node:tls").CLIENT_RENEG_LIMIT = 100;

const renegotiate = process.argv[2] === "renegotiate";
const options = { key: fs.readFileSync("key.pem"), cert: fs.readFileSync("certificate.pem") };
const renegotiations = new WeakMap();

function receive(request, response) {
  let bytes = 0;
  const accept = (note) => {
    console.log(`${request.headers["webhook-id"]}: HTTP/${request.httpVersion}, ${bytes} bytes${note}`);
    response.writeHead(204).end();
  };
  request.on("data", (chunk) => (bytes += chunk.length));
  request.on("end", () => {
    if (!renegotiate) return accept("");
    const socket = request.socket;
    socket.renegotiate({ requestCert: true, rejectUnauthorized: false }, (error) => {
      if (error) return socket.destroy();
      renegotiations.set(socket, (renegotiations.get(socket) ?? 0) + 1);
      accept(`, ${renegotiations.get(socket)} renegotiations`);
    });
  });
}

const server = renegotiate
  ? https.createServer({ ...options, maxVersion: "TLSv1.2" }, receive)
  : http2.createSecureServer(options, receive);
server.keepAliveTimeout = 60_000;
server.listen(0, "127.0.0.1", () => console.log(`port ${server.address().port}`));
