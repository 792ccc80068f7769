package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"
)

type charge struct {
	Account       int64  `json:"-"`
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	Customer      string `json:"customer"`
	PaymentMethod string `json:"payment_method"`
}

// key names the job, the period and the account, and nothing that varies between runs.
func (c charge) key(period string) string {
	return fmt.Sprintf("monthly-billing/%s/%d", period, c.Account)
}

func (c charge) enqueue(ctx context.Context, tx pgx.Tx, key string) error {
	payload, err := json.Marshal(c)
	if err == nil {
		_, err = tx.Exec(ctx, `SELECT outbox.enqueue($1, 'billing', $2)`, key, string(payload))
	}
	return err
}

// monthlyBilling commits account by account. A rerun passes over those that are done.
func monthlyBilling(ctx context.Context, db *pgx.Conn, period string) (int, error) {
	rows, _ := db.Query(ctx, `
		SELECT id, monthly_cents, 'usd', stripe_customer, payment_method
		FROM accounts WHERE monthly_cents > 0 ORDER BY id`)
	charges, err := pgx.CollectRows(rows, pgx.RowToStructByPos[charge])
	if err != nil {
		return 0, err
	}
	for _, c := range charges {
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `
				INSERT INTO invoices (account_id, period, cents) VALUES ($1, $2, $3)
				ON CONFLICT (account_id, period) DO NOTHING`, c.Account, period, c.Amount)
			if err != nil {
				return err
			}
			return c.enqueue(ctx, tx, c.key(period))
		})
		if err != nil {
			return 0, fmt.Errorf("account %d: %w", c.Account, err)
		}
	}
	return len(charges), nil
}
