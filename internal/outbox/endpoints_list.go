package outbox

import (
	"context"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// MaxEndpointPage is the most endpoints that one call lists.
	MaxEndpointPage = 1000
	// PendingCountLimit is where counting an endpoint's backlog stops, so that a
	// page costs the same however long the backlogs are.
	PendingCountLimit = 10_000
)

// Endpoint is a customer's endpoint and what stops it. It holds no secret.
type Endpoint struct {
	ID  string `json:"id"`
	URL string `json:"url"`
	// Tenant is nil for none, and EventTypes for all.
	Tenant      *string   `json:"tenant"`
	EventTypes  []string  `json:"event_types"`
	Description string    `json:"description"`
	CreatedAt   time.Time `json:"created_at"`

	Stops          `json:"-"`
	DisabledReason string `json:"-"`
	HoldReason     string `json:"-"`

	DisabledAt   *time.Time `json:"disabled_at"`
	FailingSince *time.Time `json:"failing_since"`
	Pending      int64      `json:"pending"`
	// Failed counts its messages that have given up, as Backlogs does.
	Failed int64 `json:"failed"`
	// LastError is that of its newest message that is failed or being retried, or empty.
	LastError string `json:"last_error"`

	LaneVersion `json:"-"`
}

// ShortURL is the URL without its query and fragment, where customers put tokens.
func (e Endpoint) ShortURL() string {
	if at := strings.IndexAny(e.URL, "?#"); at >= 0 {
		return e.URL[:at+1] + "..."
	}
	return e.URL
}

// EndpointFilter selects a page of endpoints.
type EndpointFilter struct {
	// Tenant is empty for every endpoint.
	Tenant string
	// After is the last id of the page before.
	After string
	// Limit is brought within 1 and MaxEndpointPage.
	Limit int
}

// endpointSQL describes the endpoints in "page". As in Backlogs, a hold with
// nothing left to send is left out, and only the newest failed messages are counted.
var endpointSQL = `, failed AS MATERIALIZED (
		SELECT destination, count(*) AS messages, max(id) AS newest
		FROM (SELECT id, destination FROM outbox.messages WHERE state = 'failed' ORDER BY id DESC LIMIT $2) m
		WHERE destination IN (SELECT id FROM page) GROUP BY destination
	)
	SELECT e.id, e.url, e.tenant, e.event_types, coalesce(e.description, ''), e.created_at,
	       l.paused_at IS NOT NULL, e.disabled_at IS NOT NULL, false, l.held_since IS NOT NULL AND q.pending > 0,
	       coalesce(e.disabled_reason, ''), coalesce(l.hold_reason, ''),
	       e.disabled_at, l.failing_since, q.pending, coalesce(f.messages, 0),
	       coalesce((SELECT m.last_error
	                 FROM unnest(l.failing || ARRAY[f.newest, q.retried]) tried (id),
	                      LATERAL (SELECT state, last_error FROM outbox.messages WHERE id = tried.id OFFSET 0) m
	                 WHERE m.state IN ('pending', 'failed') AND m.last_error IS NOT NULL ORDER BY tried.id DESC LIMIT 1), ''),
	       ` + laneVersionColumns + `
	FROM page e
	LEFT JOIN outbox.lanes l ON l.destination = e.id
	LEFT JOIN failed f ON f.destination = e.id
	CROSS JOIN LATERAL (
		SELECT count(*) AS pending, max(message_id) FILTER (WHERE waits > 0) AS retried
		FROM (SELECT message_id, waits FROM outbox.queue WHERE destination = e.id ORDER BY rank, due_at LIMIT $1) counted
	) q
	ORDER BY e.id`

// Endpoint describes one endpoint.
func (s *Store) Endpoint(ctx context.Context, id string) (Endpoint, error) {
	e, err := first(s.EndpointsByID(ctx, []string{id}))
	return e, endpointError(id, err)
}

// EndpointsByID describes endpoints in order of id, and leaves out those that do not exist.
func (s *Store) EndpointsByID(ctx context.Context, ids []string) ([]Endpoint, error) {
	return Query(ctx, s, pgx.RowToStructByPos[Endpoint],
		`WITH page AS (SELECT * FROM outbox.endpoints WHERE id = ANY ($3))`+endpointSQL, PendingCountLimit, FailedCountLimit, ids)
}

// Endpoints lists a page of endpoints, in order of id. Next is empty on the last page.
func (s *Store) Endpoints(ctx context.Context, f EndpointFilter) (all []Endpoint, next string, err error) {
	limit := min(max(f.Limit, 1), MaxEndpointPage)
	all, err = Query(ctx, s, pgx.RowToStructByPos[Endpoint], `
		WITH page AS (SELECT * FROM outbox.endpoints WHERE ($3 = '' OR tenant = $3) AND id > $4 ORDER BY id LIMIT $5)`+endpointSQL,
		PendingCountLimit, FailedCountLimit, f.Tenant, f.After, limit+1)
	if len(all) > limit {
		return all[:limit], all[limit-1].ID, err
	}
	return all, "", err
}
