package main

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"
)

type week struct {
	Account int64
	Email   string
	Orders  int
}

type email struct {
	To      string `json:"to"`
	Subject string `json:"subject"`
	Text    string `json:"text"`
}

// weeklyDigest lets the period pick the orders, not the clock, so a late run writes the same email.
func weeklyDigest(ctx context.Context, db *pgx.Conn, period string) (int, error) {
	rows, _ := db.Query(ctx, `
		SELECT a.id, a.email, count(*)
		FROM accounts a
		JOIN orders o ON o.account_id = a.id
		CROSS JOIN to_date($1, 'IYYY-"W"IW') AS monday
		WHERE o.placed_at AT TIME ZONE 'UTC' >= monday AND o.placed_at AT TIME ZONE 'UTC' < monday + 7
		GROUP BY a.id ORDER BY a.id`, period)
	weeks, err := pgx.CollectRows(rows, pgx.RowToStructByPos[week])
	if err != nil {
		return 0, err
	}
	for _, w := range weeks {
		payload, err := json.Marshal(email{w.Email, "Your week", fmt.Sprintf("Orders placed: %d", w.Orders)})
		if err != nil {
			return 0, err
		}
		key := fmt.Sprintf("weekly-digest/%s/%d", period, w.Account)
		if _, err := db.Exec(ctx, `SELECT outbox.enqueue($1, 'email', $2, priority => 3)`, key, string(payload)); err != nil {
			return 0, err
		}
	}
	return len(weeks), nil
}
