package dedupe

import (
	"testing"
	"time"
)

const (
	window = 23 * time.Hour
	settle = 10 * time.Minute
	giveUp = 72 * time.Hour
)

var (
	charge  = Policy{Traits: Traits{RetriedInDoubt: true, ResentIfNotFound: true}, KeyWindow: window, Settle: settle, GiveUpAfter: giveUp}
	email   = Policy{Traits: Traits{RetriedInDoubt: true, WindowFromDoubt: true, FinalAtOnce: true}, KeyWindow: window, Settle: settle, GiveUpAfter: giveUp}
	webhook = Policy{Traits: Traits{MayRepeat: true}, KeyWindow: window, GiveUpAfter: giveUp}
	careful = Policy{Traits: Traits{RetriedInDoubt: true}, KeyWindow: window, Settle: settle, GiveUpAfter: giveUp, LookFirst: true}
	// silent declares nothing.
	silent = Policy{KeyWindow: window, Settle: settle, GiveUpAfter: giveUp}
)

func age(d time.Duration) time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(d) }

func pending(r Row) Row {
	r.State, r.CreatedAt = StatePending, age(0)
	return r
}

// doubted had one request in doubt, an hour after it was created.
func doubted(r Row) Row {
	r.DoubtSince, r.DoubtUntil = age(time.Hour), age(time.Hour)
	return pending(r)
}

func TestDecideAtItsBoundaries(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy Policy
		row    Row
		// The step is before until the last nanosecond ahead of edge, and then after.
		edge          time.Duration
		before, after Step
	}{
		"a charge's window runs from creation":   {charge, doubted(Row{}), window, Send, Look},
		"or from send_after":                     {charge, pending(Row{SendAfter: age(giveUp)}), giveUp + window, Send, Look},
		"an email's runs from its first doubt":   {email, doubted(Row{}), time.Hour + window, Send, Look},
		"an untried email has none":              {email, pending(Row{}), window, Send, Send},
		"nor has a webhook":                      {webhook, pending(Row{}), window, Send, Send},
		"send_after":                             {email, pending(Row{SendAfter: age(window)}), window, Skip, Send},
		"send_before":                            {email, pending(Row{SendBefore: age(window)}), window, Send, Skip},
		"send_before in doubt":                   {email, doubted(Row{SendBefore: age(window)}), window, Send, Look},
		"a permit lapses":                        {charge, doubted(Row{PermitUntil: age(giveUp)}), giveUp, Send, Look},
		"a caution voids a permit":               {charge, doubted(Row{PermitUntil: age(giveUp), Caution: LateReply}), giveUp, Look, Look},
		"look_first":                             {careful, pending(Row{PermitUntil: age(settle)}), settle, Send, Look},
		"with no traits, doubt is never retried": {silent, doubted(Row{}), 2 * time.Hour, Look, Look},
		"and an old message is looked up first":  {silent, pending(Row{}), window, Send, Look},
		"a reused key":                           {charge, doubted(Row{Caution: KeyReused}), window, Look, Look},
		"results that are never recorded":        {webhook, pending(Row{LostLeases: 5, TriedFor: giveUp}), giveUp, Skip, Skip},
		"one lost lease short of that":           {webhook, pending(Row{LostLeases: 4, TriedFor: giveUp}), giveUp, Send, Send},
	} {
		before, after := c.policy.Decide(c.row, age(c.edge-1)), c.policy.Decide(c.row, age(c.edge))
		if before.Step != c.before || after.Step != c.after {
			t.Errorf("%s: steps %d then %d, want %d then %d", name, before.Step, after.Step, c.before, c.after)
		}
		if c.before == Send && c.after != Send && !before.NotAfter.Equal(age(c.edge)) {
			t.Errorf("%s: the request may start until %v", name, before.NotAfter)
		}
	}
}

func TestAfterSendAtItsBoundaries(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy       Policy
		row          Row
		reply        SendResult
		state        State
		caution      Caution
		doubt, spent bool
	}{
		"success ends doubt":         {charge, doubted(Row{}), SendResult{Outcome: Sent}, StateSent, "", false, true},
		"a refusal fails":            {charge, pending(Row{}), SendResult{Outcome: Rejected}, StateFailed, "", false, true},
		"but not in doubt":           {charge, doubted(Row{}), SendResult{Outcome: Rejected}, StatePending, "", true, true},
		"a 429 spends nothing":       {email, doubted(Row{TriedFor: giveUp}), SendResult{Outcome: Throttled}, StatePending, "", true, false},
		"a 500 is remembered":        {charge, pending(Row{}), SendResult{Caution: ProviderError}, StatePending, ProviderError, true, true},
		"just short of giving up":    {email, pending(Row{TriedFor: giveUp - 1}), SendResult{Outcome: Retry}, StatePending, "", false, true},
		"giving up":                  {email, pending(Row{TriedFor: giveUp}), SendResult{Outcome: Retry}, StateFailed, "", false, true},
		"giving up in doubt":         {email, pending(Row{TriedFor: giveUp}), SendResult{}, StatePending, GaveUp, true, true},
		"a webhook is never doubted": {webhook, pending(Row{TriedFor: giveUp}), SendResult{}, StateFailed, "", false, true},
		"a shutdown fails nothing":   {webhook, pending(Row{TriedFor: giveUp}), SendResult{Excused: true}, StatePending, "", false, true},
	} {
		c.reply.Started, c.reply.Ended = age(window), age(window)
		c.row.PermitUntil = age(giveUp)
		next := c.policy.AfterSend(c.row, c.reply)
		if !next.PermitUntil.IsZero() || (next.InDoubt() && c.reply.Outcome == Doubt && !next.DoubtUntil.Equal(c.reply.Ended)) {
			t.Errorf("%s: a request uses up its permit, and doubt lasts to its end: %+v", name, next)
		}
		if next.State != c.state || next.Caution != c.caution || next.InDoubt() != c.doubt || next.Spent != c.spent {
			t.Errorf("%s: %+v", name, next)
		}
	}
}

func TestAfterLookAtItsBoundaries(t *testing.T) {
	t.Parallel()
	const settled = time.Hour + settle
	saw := func(v Verdict, listed, ended time.Duration) LookResult {
		return LookResult{Verdict: v, Listed: age(listed), Ended: age(ended)}
	}
	empty := saw(NoMatch, settled, settled)
	for name, c := range map[string]struct {
		policy Policy
		row    Row
		look   LookResult
		state  State
		permit bool
	}{
		"a list begun once settled":         {charge, doubted(Row{}), empty, StatePending, true},
		"a list begun just before":          {charge, doubted(Row{}), saw(NoMatch, settled-1, 2*settled), StatePending, false},
		"a slow list":                       {charge, pending(Row{}), saw(NoMatch, 0, 12*time.Hour-1), StatePending, true},
		"a stale list":                      {charge, pending(Row{}), saw(NoMatch, 0, 12*time.Hour), StatePending, false},
		"on_no_match: hold":                 {careful, doubted(Row{}), empty, StateUnknown, false},
		"with no traits, nothing is resent": {silent, doubted(Row{}), empty, StateUnknown, false},
		"hold with no doubt":                {careful, pending(Row{}), empty, StatePending, true},
		"an email is never permitted":       {email, doubted(Row{}), empty, StateUnknown, false},
		"nor is a charge after a 500":       {charge, doubted(Row{Caution: ProviderError}), empty, StateUnknown, false},
		"nor one at send_before":            {charge, doubted(Row{SendBefore: age(settled)}), empty, StateUnknown, false},
		"two matches":                       {charge, pending(Row{}), saw(Conflict, 0, 0), StateUnknown, false},
		"a deleted customer":                {charge, pending(Row{}), saw(Unavailable, 0, 0), StateUnknown, false},
		"a failed list":                     {charge, doubted(Row{}), saw(Inconclusive, giveUp, time.Hour+giveUp-1), StatePending, false},
		"one at the deadline":               {charge, doubted(Row{}), saw(Inconclusive, giveUp, time.Hour+giveUp), StateUnknown, false},
		"one at an email's deadline":        {email, doubted(Row{}), saw(Inconclusive, window, window+settled), StateUnknown, false},
	} {
		if next := c.policy.AfterLook(c.row, c.look); next.State != c.state || next.PermitUntil.IsZero() == c.permit {
			t.Errorf("%s: %+v", name, next)
		}
	}
}

func TestAMessageThatMayRepeatIsSentEvenIfItWasInsertedInDoubt(t *testing.T) {
	t.Parallel()
	row := doubted(Row{TriedFor: giveUp, SendBefore: age(3 * window)})
	if d := webhook.Decide(row, age(2*window)); d.Step != Send {
		t.Errorf("the step is %v", d.Step)
	}
	gaveUp := webhook.AfterSend(row, SendResult{Outcome: Doubt, Started: age(window), Ended: age(window)})
	for _, next := range []Next{gaveUp, webhook.Decide(row, age(4*window)).Next} {
		if next.State != StateFailed || next.InDoubt() {
			t.Errorf("it ends as %+v", next)
		}
	}
}
