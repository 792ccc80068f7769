// A loopback receiver that verifies webhooks with other people's code.
// POST /standardwebhooks or /svix picks the library. The server prints its
// port, and stops when its standard input closes.
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { Webhook as Standard } from "standardwebhooks";
import { Webhook as Svix } from "svix";

const secret = process.env.WEBHOOK_SECRET;
const verifiers = new Map([
  ["/standardwebhooks", new Standard(secret)],
  ["/svix", new Svix(secret)],
]);

const server = createServer(async (request, response) => {
  try {
    verifiers.get(request.url).verify(await buffer(request), request.headers);
    response.writeHead(204).end();
  } catch (error) {
    response.writeHead(401).end(error.message);
  }
});

server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.on("end", () => process.exit()).resume();
