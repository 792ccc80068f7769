// Package examples_test runs the example receivers as processes, against the real daemon.
package examples_test

import (
	"bytes"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/outbox-dispatcher/dispatcher/internal/app/apptest"
	"github.com/outbox-dispatcher/dispatcher/internal/dedupe"
)

func TestGoReceiverDoesEachWebhooksWorkOnce(t *testing.T) {
	program := filepath.Join(t.TempDir(), "receiver")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", program, "./receiver-go").CombinedOutput(); err != nil {
		t.Fatalf("go build: %v\n%s", err, output)
	}
	checkReceiver(t, program)
}

// copies is no more than either receiver has connections.
const copies = 4

// relay stands between the daemon and a receiver. It loses the first two
// replies to the id "lost", and sends copies of "concurrent" all at once.
type relay struct {
	t      *testing.T
	target string

	mu      sync.Mutex
	answers map[string][]int
}

func (r *relay) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body) // A short body fails its signature.
	id := req.Header.Get("webhook-id")
	var extra sync.WaitGroup
	if id == "concurrent" {
		for range copies - 1 {
			extra.Go(func() { r.post(req.Header, body) })
		}
	}
	status := r.post(req.Header, body)
	extra.Wait()
	if id == "lost" && len(r.answered(id)) <= 2 {
		panic(http.ErrAbortHandler)
	}
	w.WriteHeader(status)
}

func (r *relay) post(header http.Header, body []byte) int {
	req, err := http.NewRequestWithContext(r.t.Context(), http.MethodPost, r.target, bytes.NewReader(body))
	if err != nil {
		panic(err)
	}
	req.Header = header.Clone()
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		r.t.Errorf("the receiver did not answer: %v", err)
		return http.StatusBadGateway
	}
	_ = resp.Body.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	id := header.Get("webhook-id")
	r.answers[id] = append(r.answers[id], resp.StatusCode)
	return resp.StatusCode
}

func (r *relay) answered(id string) []int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.answers[id])
}

func checkReceiver(t *testing.T, program string, args ...string) {
	s := newSite(t)
	via := &relay{t: t, target: s.spawn(program, args...), answers: map[string][]int{}}
	s.WebhookConfig().URL = s.Serve(via)
	s.Start()

	const payload = `{"type":  "invoice.paid", "name": "Zoë 🧾", "n": 12345678901234567890}`
	doneOnce := func(id string, answers ...int) {
		t.Helper()
		s.Await(id, dedupe.StateSent)
		if work, got := s.work(id), via.answered(id); work != 1 || !slices.Equal(got, answers) {
			t.Errorf("%s: the work was done %d times, with the answers %v; want once, with %v", id, work, got, answers)
		}
	}

	s.Enqueue("lost", apptest.CRM, payload)
	doneOnce("lost", 204, 204, 204)

	s.Enqueue("replayed", apptest.CRM, payload)
	doneOnce("replayed", 204)
	s.Exec(`SELECT outbox.retry('replayed')`)
	doneOnce("replayed", 204, 204)

	// The lock holds the first copy in its transaction until all are in theirs.
	lock, err := s.connect(s.Config.Database.URL.Reveal()).Begin(t.Context())
	s.Must(err)
	_, err = lock.Exec(t.Context(), `LOCK received_events`)
	s.Must(err)
	s.Enqueue("concurrent", apptest.CRM, payload)
	s.Until("every copy waits", func() bool {
		return apptest.Value[int](s.Rig, `SELECT count(*) FROM pg_stat_activity WHERE usename = $1 AND cardinality(pg_blocking_pids(pid)) > 0`, s.role) == copies
	})
	s.Must(lock.Commit(t.Context()))
	doneOnce("concurrent", slices.Repeat([]int{204}, copies)...)

	// A sequence outlives rollbacks. The work fails, then its commit, then its connection.
	s.Exec(`CREATE SEQUENCE tries;
		CREATE FUNCTION flaky() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
			CASE nextval('tries')
				WHEN 1, 3 THEN RAISE 'failing on purpose';
				WHEN 4 THEN PERFORM pg_terminate_backend(pg_backend_pid());
				ELSE RETURN NULL;
			END CASE;
		END $$;
		CREATE TRIGGER at_insert AFTER INSERT ON received_events FOR EACH ROW EXECUTE FUNCTION flaky();
		CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON received_events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION flaky()`)
	s.Enqueue("failing", apptest.CRM, payload)
	doneOnce("failing", 500, 500, 500, 204)

	if n := apptest.Value[int](s.Rig, `SELECT count(*) FROM received_events WHERE payload::jsonb = $1::text::jsonb`, payload); n != 4 {
		t.Errorf("%d of 4 payloads arrived intact", n)
	}
	checkRefusals(s, via)
}

func checkRefusals(s *site, via *relay) {
	signer, err := standardwebhooks.NewWebhook(apptest.WebhookSecret)
	s.Must(err)
	largest := "{}" + strings.Repeat(" ", 1<<20-2)
	for _, c := range []struct {
		id, signed, sent string
		age              time.Duration
		status, work     int
	}{
		{"altered", `{"n": 1}`, `{"n": 2}`, 0, 401, 0},
		{"stale", "{}", "{}", time.Hour, 401, 0},
		{"not-json", "{", "{", 0, 400, 0},
		{"too-large", largest + " ", largest + " ", 0, 413, 0},
		{"largest", largest, largest, 0, 204, 1},
	} {
		at := time.Now().Add(-c.age)
		signature, err := signer.Sign(c.id, at, []byte(c.signed))
		s.Must(err)
		status := via.post(http.Header{
			"Webhook-Id": {c.id}, "Webhook-Timestamp": {strconv.FormatInt(at.Unix(), 10)}, "Webhook-Signature": {signature},
		}, []byte(c.sent))
		noted := apptest.Value[int](s.Rig, `SELECT count(*) FROM outbox.inbox WHERE webhook_id = $1`, c.id)
		if work := s.work(c.id); status != c.status || work != c.work || noted != c.work {
			s.T.Errorf("%s: status %d, work done %d times, %d inbox rows", c.id, status, work, noted)
		}
	}
}
