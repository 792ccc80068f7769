// Command receiver-go receives Standard Webhooks and does the work of each one
// once, however often it arrives. docs/receiving.md says how to run it.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

const (
	// source names the sender, since two senders may use the same id.
	source  = "acme"
	maxBody = 1 << 20
)

func main() { log.Fatal(run(context.Background())) }

func run(ctx context.Context) error {
	databaseURL, secret := os.Getenv("DATABASE_URL"), strings.TrimSpace(os.Getenv("WEBHOOK_SECRET"))
	if databaseURL == "" || secret == "" {
		return errors.New("set DATABASE_URL and WEBHOOK_SECRET")
	}
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return errors.New("WEBHOOK_SECRET must be whsec_ and then base64")
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return errors.New("DATABASE_URL must have the form postgres://user:password@host:port/database")
	}
	defer pool.Close()

	address := net.JoinHostPort(cmp.Or(os.Getenv("LISTEN_HOST"), "127.0.0.1"), cmp.Or(os.Getenv("PORT"), "8080"))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("listening on http://%s\n", listener.Addr())
	mux := http.NewServeMux()
	mux.Handle("POST /", receiver{verifier, pool})
	return (&http.Server{Handler: mux, ReadTimeout: 30 * time.Second}).Serve(listener)
}

type receiver struct {
	verifier *standardwebhooks.Webhook
	pool     *pgxpool.Pool
}

func (rc receiver) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The signature covers the bytes as sent, so they are verified before parsing.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		http.Error(w, "the body is over 1 MiB", http.StatusRequestEntityTooLarge)
	case err != nil:
		http.Error(w, "the body was cut short", http.StatusBadRequest)
	case rc.verifier.Verify(body, r.Header) != nil:
		http.Error(w, "the signature is wrong or too old", http.StatusUnauthorized)
	case !json.Valid(body):
		http.Error(w, "the body is not JSON", http.StatusBadRequest)
	default:
		id := r.Header.Get("webhook-id")
		if err := rc.handleOnce(r.Context(), id, body); err != nil {
			log.Printf("handling %q: %v", id, err)
			http.Error(w, "not handled; send it again", http.StatusInternalServerError)
			return
		}
		// A duplicate succeeds too, or the sender would keep trying.
		w.WriteHeader(http.StatusNoContent)
	}
}

// handleOnce commits the id and the work together, or neither.
func (rc receiver) handleOnce(ctx context.Context, id string, body []byte) error {
	return pgx.BeginFunc(ctx, rc.pool, func(tx pgx.Tx) error {
		var first bool
		if err := tx.QueryRow(ctx, `SELECT outbox.receive($1, $2)`, source, id).Scan(&first); err != nil || !first {
			return err
		}
		// Your own work goes here, on tx.
		_, err := tx.Exec(ctx, `INSERT INTO received_events (webhook_id, payload) VALUES ($1, $2)`, id, body)
		return err
	})
}
