//go:build unix

package main

import (
	"fmt"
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
)

// The destinations, which index whatever there is one of for each.
const (
	email = iota
	billing
	hooks
	destinations
)

var destinationNames = [destinations]string{"email", "billing", "hooks"}

const webhookSecret = "whsec_Y2hhb3MtcnVuLXNpZ25pbmctc2VjcmV0LTAxMjM0NTY="

func configuration(databaseURL string, p *providers) string {
	common := fmt.Sprintf(`timeout: %s
    concurrency: 32
    rate: 0
    retry: {initial: 100ms, max: 1s, give_up_after: 1d}`, timeout)
	guarded := fmt.Sprintf(`%s
    key_window: %s
    settle: %s`, common, keyWindow, settle)

	return fmt.Sprintf(`database:
  url: %s
listen: 127.0.0.1:0
lease_margin: %s
reconcile_interval: 500ms
destinations:
  email:
    type: resend
    api_key: re_chaos
    from: chaos@acme.test
    base_url: %s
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
`, databaseURL, leaseMargin, p.servers[email].URL, guarded, p.servers[billing].URL, guarded,
		webhookSecret, p.servers[hooks].URL, common)
}
