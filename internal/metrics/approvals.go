package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/outbox-dispatcher/dispatcher/internal/ops"
)

var (
	needsApproval = gauge("dispatcher_needs_approval", "Charges and retries that are over a limit, and wait for a person.", "destination")

	approvalMetrics = []*prometheus.Desc{needsApproval}
)

func (out scrape) approvals(s ops.Status) {
	for _, d := range s.Destinations {
		if !d.IsEndpoint() && d.Type != "" {
			out.count(needsApproval, ops.TotalsOf(s.ApprovalsAt(d.Destination)...).Messages(), labelOf(d.Destination))
		}
	}
}
