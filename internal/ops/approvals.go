package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
	"github.com/outbox-dispatcher/dispatcher/internal/money"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

// Approve lets messages that are over a limit go. It needs Bulk.Reason.
var Approve = Action{Name: outbox.Approve, usual: dedupe.StatePending}

// ErrNoApprovalReason refuses an approval that would leave no record of why it was given.
var ErrNoApprovalReason = errors.New("say why you approve; it is kept in the message's history")

// CheckApproval refuses a reason that cannot be recorded.
func CheckApproval(reason string) error {
	if strings.TrimSpace(reason) == "" || reason == ReasonPlaceholder {
		return ErrNoApprovalReason
	}
	if !utf8.ValidString(reason) || strings.ContainsRune(reason, 0) {
		return errors.New("the reason is not UTF-8 text")
	}
	return nil
}

// Total is a number of charges in one currency, and their sum.
type Total struct {
	Currency string `json:"currency"`
	Messages int64  `json:"messages"`
	// Amount is in the currency's smallest unit.
	Amount *big.Int `json:"amount"`
}

// Sum is the amount as a person reads it.
func (t Total) Sum() string {
	if t.Currency == "" {
		return "no amount on record"
	}
	return money.FormatDigits(t.Amount.String(), t.Currency)
}

// Totals has one Total for each currency, in order of currency.
type Totals []Total

func (all Totals) plus(currency string, messages int64, amount *big.Int) Totals {
	i, found := slices.BinarySearchFunc(all, currency, func(t Total, c string) int { return cmp.Compare(t.Currency, c) })
	if !found {
		all = slices.Insert(all, i, Total{Currency: currency, Amount: new(big.Int)})
	}
	all[i].Messages += messages
	all[i].Amount.Add(all[i].Amount, amount)
	return all
}

// String lists the sums.
func (all Totals) String() string {
	sums := make([]string, len(all))
	for i, t := range all {
		sums[i] = t.Sum()
	}
	return strings.Join(sums, " and ")
}

// Messages counts the charges of all currencies.
func (all Totals) Messages() (n int64) {
	for _, t := range all {
		n += t.Messages
	}
	return n
}

// TotalsOf adds up what needs approval, by currency.
func TotalsOf(waiting ...outbox.Approvals) (all Totals) {
	for _, w := range waiting {
		amount, _ := new(big.Int).SetString(w.Total, 10) // The database wrote the digits.
		all = all.plus(w.Currency, w.Messages, amount)
	}
	return all
}

// ApprovalsAt returns what needs approval at one destination.
func (s Status) ApprovalsAt(destination string) []outbox.Approvals {
	return slices.DeleteFunc(slices.Clone(s.Approvals), func(a outbox.Approvals) bool { return a.Destination != destination })
}

// approvalConcerns has one for each destination. Status.Approvals is in order of destination.
func (s Status) approvalConcerns() (all []Concern) {
	for _, a := range s.Approvals {
		if len(all) > 0 && all[len(all)-1].Destination == a.Destination {
			continue
		}
		var rules []string
		waiting := s.ApprovalsAt(a.Destination)
		for _, w := range waiting {
			rules = append(rules, strings.Split(w.Rules, ", ")...)
		}
		slices.Sort(rules)
		totals := TotalsOf(waiting...)
		all = append(all, Concern{
			Kind: KindNeedsApproval, Destination: a.Destination, Count: totals.Messages(),
			Message: fmt.Sprintf("%s waiting for approval (%s), for %s in all.", CountOf(totals.Messages(), "charge"), strings.Join(slices.Compact(rules), ", "), totals),
			Command: command("list", "", "--needs-approval", "--destination", a.Destination),
		})
	}
	return all
}

// decideBatch is applyBatch for messages that need approval. It adds up the amounts too.
func (o *Operator) decideBatch(ctx context.Context, v outbox.Verdict, result *ActionResult) error {
	if v.Action == outbox.Approve && !v.DryRun {
		if err := CheckApproval(v.Reason); err != nil {
			return err
		}
	}
	all, err := o.Store.Decide(context.WithoutCancel(ctx), v)
	for _, d := range all {
		if result.add(d.Effect); d.Changed {
			result.Totals = result.Totals.plus(d.Currency, 1, big.NewInt(d.Amount))
		}
	}
	return err
}

// SeenApprovals is some messages that need approval, as a person was shown them.
type SeenApprovals struct {
	outbox.ApprovalKind
	Version outbox.ApprovalsVersion
	// Key is one of them.
	Key string
}

// SinceSeen judges an action by whether all those messages still wait. Others may have joined them.
func (o *Operator) SinceSeen(ctx context.Context, seen SeenApprovals, action outbox.Action) (outbox.ApprovalsAt, Answer, error) {
	left, err := o.Store.ApprovalsAt(ctx, seen.ApprovalKind, seen.Version)
	if err != nil || left.Same {
		return left, Answer{Standing: Open}, err
	}
	m, err := o.Message(ctx, seen.Key)
	if err != nil && !errors.Is(err, outbox.ErrNoMessage) {
		return left, Answer{}, err
	}
	if last, _ := m.lastAction(); len(left.Keys) == 0 && last.Outcome == string(action) {
		return left, Answer{AlreadyDone, fmt.Sprintf("were %s %s", pastTense[action.Verb()], atClock(last.At))}, nil
	}
	return left, Answer{Outdated, "are no longer the same; look at them again"}, nil
}

// DecideAsSeen approves or cancels the messages that a person saw, and no other. It changes none if
// any of them has ended its wait meanwhile. Once it has begun, it goes on even if ctx ends.
func (o *Operator) DecideAsSeen(ctx context.Context, b Bulk, seen SeenApprovals) (ActionResult, Answer, error) {
	result := b.newResult("")
	left, answer, err := o.SinceSeen(ctx, seen, b.Action.Name)
	if err != nil || answer.Standing != Open {
		return result, answer, err
	}
	for batch := range slices.Chunk(left.Keys, ActionBatch) {
		v := outbox.Verdict{Action: b.Action.Name, Keys: batch, Reason: b.Reason, Actor: b.Actor, AskedBy: seen.Version.Newest}
		if err := o.decideBatch(ctx, v, &result); err != nil {
			return result, Answer{}, err
		}
	}
	switch {
	case result.Changed > 0:
		answer.Standing = Done
	case result.Refused > 0:
		answer = Answer{Refused, result.Reasons[0].Reason}
	default:
		answer = Answer{AlreadyDone, "were " + pastTense[b.Action.Name.Verb()]}
	}
	return result, answer, nil
}

// needsApproval is the advice for a pending message that is over a limit.
func (a adviser) needsApproval() (string, []Command) {
	commands := []Command{command("approve", a.Key, "--reason", ReasonPlaceholder)}
	if a.Can(outbox.Cancel) {
		commands = append(commands, command("cancel", a.Key))
	}
	return "It waits for a person, for the reason in its error. If it is right, approve it. If not, cancel it or correct it. " + HowToReplace, commands
}
