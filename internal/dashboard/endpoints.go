package dashboard

import (
	"context"
	"net/url"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
)

type endpointsPage struct {
	ops.EndpointPage
	Query, Show string
	CountLimit  int64
	Pager       pager
}

func (d *dashboard) endpoints(ctx context.Context, form url.Values) (_ page, err error) {
	v := endpointsPage{Query: field(form, "q"), CountLimit: outbox.PendingCountLimit}
	after := form.Get("after")
	switch {
	case outbox.IsEndpoint(v.Query):
		v.Endpoints, err = d.operator.EndpointsByID(ctx, v.Query)
	case v.Query == "" && form.Get("show") == "troubled":
		v.Show = "troubled"
		v.EndpointPage, err = d.troubledEndpoints(ctx, after)
	default:
		v.EndpointPage, err = d.operator.Endpoints(ctx, outbox.EndpointFilter{Tenant: v.Query, After: after, Limit: pageSize})
	}
	v.Pager = newPager(after, v.Next, "/endpoints", "q", v.Query, "show", v.Show)
	return page{template: "endpoints", Title: "Endpoints", Section: "/endpoints", Data: v}, err
}

func (d *dashboard) troubledEndpoints(ctx context.Context, after string) (ops.EndpointPage, error) {
	troubled, next, err := d.destinationsAfter(ctx, after, func(s ops.DestinationStatus) bool { return s.IsEndpoint() && s.InTrouble() })
	if err != nil {
		return ops.EndpointPage{}, err
	}
	ids := make([]string, len(troubled))
	for i, s := range troubled {
		ids[i] = s.Destination
	}
	endpoints, err := d.operator.EndpointsByID(ctx, ids...)
	return ops.EndpointPage{Endpoints: endpoints, Next: next}, err
}
