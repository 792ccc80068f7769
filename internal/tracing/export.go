package tracing

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

func env(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// otlp reads a setting that has one variable for traces and one for all signals.
func otlp(name string) string {
	return cmp.Or(env("OTEL_EXPORTER_OTLP_TRACES_"+name), env("OTEL_EXPORTER_OTLP_"+name))
}

// exportWanted reads the variables that the SDK leaves to the program.
func exportWanted() (bool, error) {
	exporter, endpoint := env("OTEL_TRACES_EXPORTER"), otlp("ENDPOINT")
	address, err := url.Parse(endpoint)
	switch {
	case env("OTEL_SDK_DISABLED") == "true" || exporter == "none" || (exporter == "" && endpoint == ""):
		return false, nil
	case exporter != "" && exporter != "otlp":
		return false, errors.New("OTEL_TRACES_EXPORTER must be otlp or none")
	case otlp("PROTOCOL") == "grpc":
		return false, errors.New("gRPC is not supported; set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf, and use the collector's HTTP port")
	case endpoint != "" && (err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https")):
		return false, errors.New("the OTLP endpoint must be an http or https URL, such as http://collector:4318")
	}
	return true, nil
}

func newExporter(ctx context.Context, log *slog.Logger) (sdk.SpanExporter, error) {
	// The SDK's own log quotes a malformed header, which may hold a token.
	otel.SetLogger(logr.Discard())
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, err
	}
	return &loggedExporter{SpanExporter: exporter, log: log}, nil
}

// loggedExporter logs the first of a run of failures, where the SDK would print each.
type loggedExporter struct {
	sdk.SpanExporter
	log     *slog.Logger
	failing atomic.Bool
}

func (e *loggedExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	if failed := e.failing.Swap(err != nil); err != nil && !failed {
		e.log.Warn("cannot export traces; dropping spans until the collector takes them", "error", err)
	}
	return nil
}
