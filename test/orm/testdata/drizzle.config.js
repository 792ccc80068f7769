export default { dialect: 'postgresql', schema: './drizzle-schema.js', dbCredentials: { url: process.env.DATABASE_URL } };
