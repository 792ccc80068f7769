// Command tutorial is the application of docs/tutorial.md. It saves an order, and
// in the same transaction asks for its charge and for a webhook about it.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
)

type order struct {
	ID     string `json:"order"`
	Amount int64  `json:"amount"`
}

type charge struct {
	Amount        int64  `json:"amount"`
	Currency      string `json:"currency"`
	Customer      string `json:"customer"`
	PaymentMethod string `json:"payment_method"`
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) != 3 || os.Getenv("DATABASE_URL") == "" {
		return errors.New("set DATABASE_URL, and give three arguments: ORDER CUSTOMER PAYMENT_METHOD")
	}
	conn, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer conn.Close(ctx)

	o := order{ID: args[0], Amount: 1999}
	c := charge{Amount: o.Amount, Currency: "usd", Customer: args[1], PaymentMethod: args[2]}
	if err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error { return place(ctx, tx, o, c) }); err != nil {
		return err
	}
	fmt.Printf("order %s is placed\n", o.ID)
	return nil
}

func place(ctx context.Context, tx pgx.Tx, o order, c charge) error {
	_, err := tx.Exec(ctx, `INSERT INTO orders (id, amount) VALUES ($1, $2) ON CONFLICT DO NOTHING`, o.ID, o.Amount)
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, `
		INSERT INTO outbox.messages (dedupe_key, destination, payload)
		VALUES ($1, 'billing', $2), ($3, 'crm', $4)
		ON CONFLICT (dedupe_key) DO NOTHING`,
		"order/"+o.ID+"/charge", c, "order/"+o.ID+"/placed", o)
	return err
}
