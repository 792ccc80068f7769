-- The application's own tables, which the example jobs read and write.

CREATE TABLE accounts (
    id              bigint PRIMARY KEY,
    email           text NOT NULL,
    stripe_customer text NOT NULL,
    payment_method  text NOT NULL,
    monthly_cents   bigint NOT NULL
);

CREATE TABLE invoices (
    account_id bigint REFERENCES accounts,
    period     text,
    cents      bigint NOT NULL,
    PRIMARY KEY (account_id, period)
);

CREATE TABLE orders (
    id         bigint PRIMARY KEY,
    account_id bigint NOT NULL REFERENCES accounts,
    cents      bigint NOT NULL,
    placed_at  timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now() -- The application sets it on every change.
);

CREATE INDEX ON orders (updated_at, id);

CREATE TABLE order_facts (
    order_id bigint PRIMARY KEY,
    cents    bigint NOT NULL
);
