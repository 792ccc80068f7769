// Receives Standard Webhooks and does the work of each one once, however often
// it arrives. docs/receiving.md says how to run it.
import { createServer } from "node:http";
import pg from "pg";
import { Webhook } from "standardwebhooks";

// SOURCE names the sender, since two senders may use the same id.
const SOURCE = "acme";
const MAX_BODY = 1 << 20;

const { DATABASE_URL, WEBHOOK_SECRET, LISTEN_HOST, PORT } = process.env;
if (!DATABASE_URL || !WEBHOOK_SECRET?.trim()) exit("set DATABASE_URL and WEBHOOK_SECRET");
let verifier;
try {
  verifier = new Webhook(WEBHOOK_SECRET.trim());
} catch {
  exit("WEBHOOK_SECRET must be whsec_ and then base64");
}

// A lost connection is an "error" event, which ends the process if nobody listens.
const pool = new pg.Pool({ connectionString: DATABASE_URL });
pool.on("connect", (client) => client.on("error", (error) => console.error(`database: ${error.message}`)));
pool.on("error", () => {}); // The client's own listener has logged it.

function exit(message) {
  console.error(message);
  process.exit(1);
}

// Commits the id and the work together, or neither.
async function handleOnce(id, payload) {
  const client = await pool.connect();
  let committed = false;
  try {
    await client.query("BEGIN");
    const { rows } = await client.query("SELECT outbox.receive($1, $2) AS first", [SOURCE, id]);
    if (rows[0].first) {
      // Your own work goes here, on client.
      await client.query("INSERT INTO received_events (webhook_id, payload) VALUES ($1, $2)", [id, payload]);
    }
    await client.query("COMMIT");
    committed = true;
  } finally {
    client.release(!committed); // Closing the connection rolls back.
  }
}

// Returns the reply's status and text.
async function receive(request) {
  if (request.method !== "POST") return [405, "use POST"];
  const chunks = [];
  let size = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    if ((size += chunk.length) > MAX_BODY) return [413, "the body is over 1 MiB"];
    chunks.push(chunk);
  }
  // The signature covers the bytes as sent, so they are verified before parsing.
  const body = Buffer.concat(chunks);
  try {
    verifier.verify(body, request.headers, { jsonParse: false });
  } catch {
    return [401, "the signature is wrong or too old"];
  }
  const payload = body.toString();
  try {
    JSON.parse(payload);
  } catch {
    return [400, "the body is not JSON"];
  }
  await handleOnce(request.headers["webhook-id"], payload);
  // A duplicate succeeds too, or the sender would keep trying.
  return [204];
}

const server = createServer({ requestTimeout: 30_000 }, async (request, response) => {
  const [status, text] = await receive(request).catch((error) => {
    console.error(`handling ${JSON.stringify(request.headers["webhook-id"])}: ${error.message}`);
    return [500, "not handled; send it again"];
  });
  // Hanging up spares reading the rest of a refused body.
  response.writeHead(status, status === 204 ? {} : { connection: "close" }).end(text);
});
server.listen(Number(PORT || 8080), LISTEN_HOST || "127.0.0.1", () => {
  const { address, family, port } = server.address();
  console.log(`listening on http://${family === "IPv6" ? `[${address}]` : address}:${port}`);
});
