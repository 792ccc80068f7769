// Usage: node knex-app.js migrate | place ID | result ID
import connect from 'knex';
import * as orders from './knex-orders.js';

const [action, id] = process.argv.slice(2);
const knex = connect({ client: 'pg', connection: process.env.DATABASE_URL });
try {
  const result = await (action === 'migrate' ? knex.migrate.latest() : orders[action](knex, Number(id)));
  if (action === 'result') console.log(result.state, JSON.stringify(result.payload));
} finally {
  await knex.destroy();
}
