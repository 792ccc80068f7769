//go:build unix

package main

import (
	"fmt"
	"strings"
	"time"
)

// A day is rehearsed in seconds. The times keep the relations that the
// guarantees rest on, so any duplicate is the dispatcher's fault:
//
//	lease < freeze                        a frozen process loses its leases
//	keyWindow + timeout + freeze <= keyTTL  its late write meets a live key
//	freeze, lateIntent <= settle          a list waits for whatever lingers
//	keyTTL < outage                       providers forget keys in doubt
const (
	timeout     = time.Second
	leaseMargin = time.Second
	lease       = timeout + leaseMargin
	keyWindow   = 3 * time.Second
	keyTTL      = 7 * time.Second
	settle      = 4 * time.Second

	longestFreeze = 3 * time.Second
	lateIntent    = 2 * time.Second
	outage        = keyTTL + time.Second
	// latency keeps requests in flight for a fault to catch.
	latency = 25 * time.Millisecond
	// hurry is how soon after its insert a hurried message has its send_before.
	hurry = time.Second
)

// concurrency is each destination's, in one process.
const concurrency = 32

// bulkConcurrency is low because a batch is made of the emails that no worker has taken.
const bulkConcurrency = 2

// The settings of invoices that the judge knows.
const (
	maxAmount      = 50_000
	maxEuros       = 60_000
	retryDeclined  = "[1s, 3s, 5s]"
	scheduledTries = 3
)

// The destinations, which index whatever there is one of for each.
const (
	email = iota
	billing
	hooks
	// invoices is a second Stripe account, with limits, retries and events. Its messages are not the producers'.
	invoices
	// bulk is a second Resend team, whose emails go in batches.
	bulk
	destinations
)

var destinationNames = [destinations]string{"email", "billing", "hooks", "invoices", "bulk"}

const webhookSecret = "whsec_Y2hhb3MtcnVuLXNpZ25pbmctc2VjcmV0LTAxMjM0NTY="

// configuration is a process's file. That of a released daemon lacks the settings that it does not know.
func (s *site) configuration(databaseURL string, released bool) string {
	common := fmt.Sprintf(`timeout: %s
    concurrency: %d
    rate: 0
    retry: {initial: 100ms, max: 1s, give_up_after: 1d}`, timeout, concurrency)
	guarded := fmt.Sprintf(`%s
    key_window: %s
    settle: %s`, common, keyWindow, settle)
	bulkGuarded := strings.Replace(guarded, fmt.Sprint("concurrency: ", concurrency), fmt.Sprint("concurrency: ", bulkConcurrency), 1)
	lookFirst := "off"
	if s.lookFirst.Load() {
		lookFirst = "1d"
	}
	public, emailEvents := "public_listen: 127.0.0.1:0", "webhook_secret: "+eventSecrets[email]
	money := fmt.Sprintf(`webhook_secret: %s
    max_amount: {usd: %d, eur: %[2]d}
    max_total: {usd: 1000000000000, eur: %d}
    repeat_window: 20d
    retry_declined: %s
    watch_declined: 1d`, eventSecrets[invoices], maxAmount, maxEuros, retryDeclined)
	batches := fmt.Sprintf("batch: %d\n    %s", largestBatch, emailEvents)
	if released {
		public, emailEvents, money, batches = "", "", "", ""
	}

	servers := s.providers.servers
	return fmt.Sprintf(`database:
  url: %s
listen: 127.0.0.1:0
%s
lease_margin: %s
reconcile_interval: 500ms
destinations:
  email:
    type: resend
    api_key: re_chaos
    from: chaos@acme.test
    base_url: %s
    %s
    %s
  billing:
    type: stripe
    api_key: sk_test_chaos
    base_url: %s
    %s
  hooks:
    type: webhook
    secret: %s
    url: %s
    %s
  invoices:
    type: stripe
    api_key: sk_test_invoices
    base_url: %s
    look_first: %s
    %s
    %s
  bulk:
    type: resend
    api_key: re_bulk
    from: news@acme.test
    base_url: %s
    %s
    %s
`, databaseURL, public, leaseMargin, servers[email].URL, guarded, emailEvents, servers[billing].URL, guarded,
		webhookSecret, servers[hooks].URL, common, servers[invoices].URL, lookFirst, guarded, money,
		servers[bulk].URL, bulkGuarded, batches)
}
