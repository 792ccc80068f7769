// Usage: node drizzle-app.js place ID | result ID
import { drizzle } from 'drizzle-orm/node-postgres';
import * as orders from './drizzle-orders.js';

const [action, id] = process.argv.slice(2);
const db = drizzle(process.env.DATABASE_URL);
try {
  const result = await orders[action](db, Number(id));
  if (action === 'result') console.log(result.state, JSON.stringify(result.payload));
} finally {
  await db.$client.end();
}
