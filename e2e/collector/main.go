// The OpenTelemetry Collector's OTLP receiver, without the rest of the collector, which takes long to build.
// It listens on the address in its argument, and prints each request that it accepts as a line of OTLP's JSON.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	metrics "go.opentelemetry.io/otel/metric/noop"
	traces "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"
)

type host struct{}

func (host) GetExtensions() map[component.ID]component.Component { return nil }

func printTraces(_ context.Context, received ptrace.Traces) error {
	line, err := (&ptrace.JSONMarshaler{}).MarshalTraces(received)
	if err == nil {
		_, err = fmt.Printf("%s\n", line)
	}
	return err
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	check(confmap.NewFromStringMap(map[string]any{"protocols::http::endpoint": os.Args[1]}).Unmarshal(config))
	printer, err := consumer.NewTraces(printTraces)
	check(err)
	settings := receiver.Settings{
		ID: component.NewID(factory.Type()),
		TelemetrySettings: component.TelemetrySettings{
			Logger:         zap.NewNop(),
			MeterProvider:  metrics.NewMeterProvider(),
			TracerProvider: traces.NewTracerProvider(),
		},
	}
	server, err := factory.CreateTraces(context.Background(), settings, config, printer)
	check(err)
	check(server.Start(context.Background(), host{}))
	select {}
}
