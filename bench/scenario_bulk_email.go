package main

import (
	"context"
	"fmt"
	"math"
	"net/http/httptest"
	"slices"
	"time"

	"github.com/outbox-dispatcher/dispatcher/bench/internal/hook"
	"github.com/outbox-dispatcher/dispatcher/bench/internal/report"
	"github.com/outbox-dispatcher/dispatcher/internal/duration"
	"github.com/outbox-dispatcher/dispatcher/internal/fakes/fakeresend"
)

const (
	mailingTime  report.Metric = "seconds for all"
	emailRate    report.Metric = "emails/s"
	urgentDelay  report.Metric = "slowest urgent email, ms"
	rateRefusals report.Metric = "replies of 429"
)

const (
	emailRequestRate = 5
	emailSlot        = time.Second / emailRequestRate
	emailsPerBatch   = 100
	urgentEmails     = 3

	urgentPriority, bulkPriority = 1, 3
)

func bulkEmailPlan(l *lab) plan {
	const must, aim = 90, 99 // times as fast as the release
	total := l.rows(100_000)
	// One at a time, all of them would take hours.
	window := min(total, l.rows(30*emailRequestRate))
	extrapolated := report.Sprintf("released, extrapolated from %d", window)
	settings := func(more string) string {
		return fmt.Sprintf(`destinations:
  %s: {type: resend, rate: %d, base_url: "${WEBHOOK_URL}", api_key: "${WEBHOOK_SECRET}"%s}`, destinationName, emailRequestRate, more)
	}
	run := func(count int) measure {
		return func(ctx context.Context, c contender) (report.Figures, error) { return l.mail(ctx, c, count, total) }
	}
	// The release would take this long if it used every slot. Its measured time is longer
	// if it loses some, and that alone must not meet a target.
	atBest := float64(total) / emailRequestRate
	batched := fmt.Sprintf("batch: %d", emailsPerBatch)
	return plan{
		title:   report.Sprintf("%d bulk emails at %d requests a second, with %d urgent ones in their midst", total, emailRequestRate, urgentEmails),
		rounds:  headlineRounds,
		columns: []report.Metric{mailingTime, emailRate, urgentDelay, rateRefusals},
		charted: []report.Metric{emailRate},
		entrants: []entrant{
			{batched, dispatcher.with(settings(", " + batched)), run(total)},
			{extrapolated, released.with(settings("")), run(window)},
		},
		targets: []report.Target{
			{Metric: mailingTime, Of: extrapolated, Against: batched, Must: must, Aim: aim},
			{Metric: mailingTime, Of: batched, AtMost: true, Must: math.Round(atBest / must), Aim: math.Round(atBest / aim)},
			// The next slot is at most one away, and the quarter is for the insert and the claim.
			{Metric: urgentDelay, Of: batched, AtMost: true, Aim: 1.25 * milliseconds(emailSlot)},
		},
	}
}

// mail sends count bulk emails. If they are fewer than total, it adds the time that the rest would take at the same rate.
func (l *lab) mail(ctx context.Context, c contender, count, total int) (report.Figures, error) {
	db, err := l.newDatabase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer l.drop(ctx, db)
	m := &mailboxes{fake: fakeresend.New(fakeresend.Options{RateLimit: l.resendLimit}), count: count + urgentEmails}
	server := httptest.NewServer(m)
	defer server.Close()
	if err := queueEmails(ctx, db, db.take(count), bulkPriority); err != nil {
		return nil, err
	}
	if err := db.settle(ctx); err != nil {
		return nil, err
	}
	f, err := l.launch(ctx, c, job{databaseURL: db.url, to: destination{"resend", server.URL, "re_bench"}}, 1)
	if err != nil {
		return nil, err
	}
	defer f.kill()

	random, inserted := l.random(), map[string]time.Time{}
	for i := range urgentEmails {
		if err := f.awaitArrivals(ctx, m, max(1, count*(i+1)/(urgentEmails+1))); err != nil {
			return nil, err
		}
		// Otherwise each would come just after a slot.
		if !duration.Sleep(ctx, time.Duration(random.Int64N(int64(emailSlot)))) {
			return nil, ctx.Err()
		}
		urgent := db.take(1)
		inserted[mailbox(urgent.first)] = time.Now()
		if err := queueEmails(ctx, db, urgent, urgentPriority); err != nil {
			return nil, err
		}
	}
	if err := f.awaitRecorded(ctx, c, db, m, m.count); err != nil {
		return nil, err
	}
	elapsed := time.Since(m.Began()).Seconds()
	if err := f.finish(ctx, c, db, m); err != nil {
		return nil, err
	}

	emails := m.fake.Emails()
	var delays []float64
	for _, email := range emails {
		if at, urgent := inserted[email.To[0]]; urgent {
			delays = append(delays, milliseconds(email.CreatedAt.Sub(at)))
		}
	}
	// The clock starts at the first request, so its emails took no time and are no part of the rate.
	perSecond := float64(len(emails)-m.fake.Effects(emails[0].Key)) / elapsed
	return report.Figures{
		mailingTime: elapsed + float64(total-count)/perSecond, emailRate: perSecond,
		urgentDelay: slices.Max(delays), rateRefusals: float64(m.refused.Load()),
	}, nil
}

func queueEmails(ctx context.Context, db *database, b batch, priority int) error {
	_, err := db.pool.Exec(ctx, `
		INSERT INTO outbox.messages (dedupe_key, destination, priority, payload)
		SELECT `+hook.KeySQL+`, $3, $4, `+emailSQL+` FROM `+numbersSQL, b.first, b.count, destinationName, priority)
	return err
}
