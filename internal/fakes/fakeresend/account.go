package fakeresend

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// Access is what an API key may do.
type Access uint8

// The states of an API key.
const (
	Revoked Access = iota
	FullAccess
	SendOnly
	Suspended
)

// SetKey adds an API key to the team, or changes what it may do.
func (s *Server) SetKey(apiKey string, access Access) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.access[apiKey] = access
}

// VerifyDomain lets a domain send.
func (s *Server) VerifyDomain(domain string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.domains[strings.ToLower(domain)] = true
}

// SetQuotas changes the plan. Zero is no limit.
func (s *Server) SetQuotas(daily, monthly int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.opts.DailyQuota, s.opts.MonthlyQuota = daily, monthly
}

// usage is a count that starts again with each period.
type usage struct {
	period int64
	used   int
}

func (u *usage) enter(period int64) {
	if u.period != period {
		*u = usage{period: period}
	}
}

// admit applies the checks that all operations share.
func (s *Server) admit(in incoming, header http.Header) (refusal reply, refused bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	access, known := s.access[in.apiKey]
	if !known && (s.opts.APIKey == "" || s.opts.APIKey == in.apiKey) {
		access = FullAccess
	}
	switch {
	case in.userAgent == "":
		return reply{http.StatusForbidden, []byte("error code: 1010")}, true
	case in.apiKey == "":
		return failure(http.StatusUnauthorized, "missing_api_key", "Missing API key."), true
	case access == Revoked:
		return s.badKey(), true
	case access == Suspended:
		return failure(http.StatusForbidden, "suspended_api_key", "This API key is suspended."), true
	case access == SendOnly && in.op != OpSend:
		return failure(http.StatusUnauthorized, "restricted_api_key", "This API key can only send emails."), true
	case !s.withinRate(header):
		return failure(http.StatusTooManyRequests, "rate_limit_exceeded", "Too many requests."), true
	}
	return reply{}, false
}

func (s *Server) badKey() reply {
	const message = "API key is invalid"
	switch s.opts.BadKeyStatus {
	case http.StatusBadRequest:
		return failure(http.StatusBadRequest, "validation_error", message)
	case http.StatusForbidden:
		return failure(http.StatusForbidden, "invalid_api_key", message)
	default:
		return failure(http.StatusUnauthorized, "validation_error", message)
	}
}

func (s *Server) withinRate(header http.Header) bool {
	limit := s.opts.RateLimit
	if limit == 0 {
		return true
	}
	s.second.enter(s.opts.Now().Unix())
	s.second.used++
	header.Set("Ratelimit-Limit", strconv.Itoa(limit))
	header.Set("Ratelimit-Policy", fmt.Sprintf("%d;w=1", limit))
	header.Set("Ratelimit-Remaining", strconv.Itoa(max(0, limit-s.second.used)))
	header.Set("Ratelimit-Reset", "1")
	if s.second.used > limit {
		header.Set("Retry-After", "1")
		return false
	}
	return true
}

// spendQuota counts recipients against the plan. The caller holds the lock.
func (s *Server) spendQuota(recipients int, now time.Time, header http.Header) (refusal reply, refused bool) {
	year, month, _ := now.UTC().Date()
	s.day.enter(now.Unix() / (24 * 60 * 60))
	s.month.enter(int64(year)*12 + int64(month))
	var period string
	switch {
	case s.opts.MonthlyQuota > 0 && s.month.used+recipients > s.opts.MonthlyQuota:
		period = "monthly"
	case s.opts.DailyQuota > 0 && s.day.used+recipients > s.opts.DailyQuota:
		period = "daily"
	default:
		s.day.used += recipients
		s.month.used += recipients
		header.Set("X-Resend-Monthly-Quota", strconv.Itoa(s.month.used))
		if s.opts.DailyQuota > 0 {
			header.Set("X-Resend-Daily-Quota", strconv.Itoa(s.day.used))
		}
		return reply{}, false
	}
	if wait := s.opts.QuotaRetryAfter; wait > 0 {
		header.Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
	}
	return failure(http.StatusTooManyRequests, period+"_quota_exceeded", "The "+period+" quota is used up."), true
}

// checkSender refuses a sender that the team may not use. The caller holds the lock.
func (s *Server) checkSender(m *message) (refusal reply, refused bool) {
	from := bareAddress(m.From)
	domain := from[strings.LastIndex(from, "@")+1:]
	if domain == "resend.dev" {
		for _, to := range m.recipients() {
			if !strings.EqualFold(bareAddress(to), s.opts.Owner) {
				return failure(http.StatusForbidden, "validation_error",
					"You can only send testing emails to your own email address. Verify a domain to write to others."), true
			}
		}
	} else if s.opts.Domains != nil && m.From != "" && !s.domains[domain] {
		return failure(http.StatusForbidden, "validation_error", "The "+domain+" domain is not verified."), true
	}
	return reply{}, false
}
