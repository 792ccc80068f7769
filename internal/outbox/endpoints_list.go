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
// nothing left to send is left out.
const endpointSQL = `
	SELECT e.id, e.url, e.tenant, e.event_types, coalesce(e.description, ''), e.created_at,
	       l.paused_at IS NOT NULL, e.disabled_at IS NOT NULL, false, l.held_since IS NOT NULL AND q.pending > 0,
	       coalesce(e.disabled_reason, ''), coalesce(l.hold_reason, ''),
	       e.disabled_at, l.failing_since, q.pending
	FROM page e
	LEFT JOIN outbox.lanes l ON l.destination = e.id
	CROSS JOIN LATERAL (
		SELECT count(*) AS pending FROM (SELECT FROM outbox.queue WHERE destination = e.id ORDER BY rank, due_at LIMIT $1) counted
	) q
	ORDER BY e.id`

// Endpoint describes one endpoint.
func (s *Store) Endpoint(ctx context.Context, id string) (Endpoint, error) {
	e, err := first(Query(ctx, s, pgx.RowToStructByPos[Endpoint],
		`WITH page AS (SELECT * FROM outbox.endpoints WHERE id = $2)`+endpointSQL, PendingCountLimit, id))
	return e, endpointError(id, err)
}

// Endpoints lists a page of endpoints, in order of id. Next is empty on the last page.
func (s *Store) Endpoints(ctx context.Context, f EndpointFilter) (all []Endpoint, next string, err error) {
	limit := min(max(f.Limit, 1), MaxEndpointPage)
	all, err = Query(ctx, s, pgx.RowToStructByPos[Endpoint], `
		WITH page AS (SELECT * FROM outbox.endpoints WHERE ($2 = '' OR tenant = $2) AND id > $3 ORDER BY id LIMIT $4)`+endpointSQL,
		PendingCountLimit, f.Tenant, f.After, limit+1)
	if len(all) > limit {
		return all[:limit], all[limit-1].ID, err
	}
	return all, "", err
}
