// Package tracing continues a message's trace with a span for each request and
// look, and exports the spans by OTLP/HTTP when the OTEL variables ask for that.
package tracing

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/outbox-dispatcher/dispatcher/internal/outbox"
	"github.com/outbox-dispatcher/dispatcher/internal/senders"
)

const (
	header = "traceparent"
	// flushTimeout keeps a dead collector from using up the grace period of a shutdown.
	flushTimeout = 2 * time.Second
)

// Tracer makes spans. The zero value exports none, and only passes traces on.
type Tracer struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// New returns a Tracer that is set up by the environment. A wrong setting there
// is logged and turns export off: it is no reason to stop delivering.
func New(ctx context.Context, version string, log *slog.Logger) *Tracer {
	wanted, err := exportWanted()
	var exporter sdk.SpanExporter
	if wanted {
		exporter, err = newExporter(ctx, log)
	}
	if err != nil {
		log.Warn("not exporting traces", "error", err)
	}
	if exporter == nil {
		return &Tracer{}
	}
	// An error here means a malformed attribute. The other attributes are still returned.
	about, _ := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "dispatcher"), attribute.String("service.version", version)),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter), sdk.WithResource(about))
	log.Info("exporting traces")
	return &Tracer{provider: provider, tracer: provider.Tracer("github.com/outbox-dispatcher/dispatcher")}
}

// Start begins the span of an attempt or a look. It returns the traceparent for
// a webhook to carry, which is valid or empty, and the function that ends the span.
func (t *Tracer) Start(kind string, m *outbox.Message) (traceparent string, end func(outcome string, result senders.Result)) {
	if t.tracer == nil {
		if m.Traceparent != "" {
			traceparent = format(parse(m.Traceparent))
		}
		return traceparent, func(string, senders.Result) {}
	}
	ctx, span := t.tracer.Start(parse(m.Traceparent), "dispatcher."+kind, trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(
		attribute.String("dispatcher.destination", m.Destination),
		attribute.String("dispatcher.dedupe_key", m.Key),
		attribute.Int("dispatcher.attempt", m.Attempts)))
	return format(ctx), func(outcome string, result senders.Result) {
		span.SetAttributes(attribute.String("dispatcher.outcome", outcome))
		if result.Status != 0 {
			span.SetAttributes(attribute.Int("http.response.status_code", result.Status))
		}
		// Only the code: an error's text can quote the payload.
		if result.Code != "" {
			span.SetAttributes(attribute.String("error.type", result.Code))
			span.SetStatus(codes.Error, "")
		}
		span.End()
	}
}

// Close exports the spans that are left.
func (t *Tracer) Close() {
	if t.provider == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	_ = t.provider.Shutdown(ctx) // The exporter logs its failures.
}

func parse(traceparent string) context.Context {
	carrier := propagation.MapCarrier{header: strings.ToLower(strings.TrimSpace(traceparent))}
	return propagation.TraceContext{}.Extract(context.Background(), carrier)
}

func format(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[header]
}
