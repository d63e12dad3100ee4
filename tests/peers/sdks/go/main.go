// Sends a passing and a failing trace with the Go SDK, which `OTEL_*` variables configure.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

func messages(role, text string) string {
	return fmt.Sprintf(`[{"role": %q, "parts": [{"type": "text", "content": %q}]}]`, role, text)
}

func run(tracer trace.Tracer, tool, answer string, tokens int) {
	operation := attribute.Key("gen_ai.operation.name")
	ctx, root := tracer.Start(context.Background(), "invoke_agent support",
		trace.WithAttributes(operation.String("invoke_agent")))
	defer root.End()

	_, call := tracer.Start(ctx, "execute_tool "+tool,
		trace.WithAttributes(operation.String("execute_tool"), attribute.String("gen_ai.tool.name", tool)))
	call.End()

	_, chat := tracer.Start(ctx, "chat", trace.WithAttributes(
		operation.String("chat"),
		attribute.String("gen_ai.input.messages", messages("user", "Where is my money?")),
		attribute.String("gen_ai.output.messages", messages("assistant", answer)),
		attribute.Int("gen_ai.usage.input_tokens", tokens),
		attribute.Int("gen_ai.usage.output_tokens", 10),
		attribute.Float64("gen_ai.request.temperature", 0.5),
		attribute.Bool("gen_ai.request.stream", false),
		attribute.StringSlice("gen_ai.response.finish_reasons", []string{"stop"}),
	))
	chat.End()
}

func main() {
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Fatal(err) }))
	client := otlptracehttp.NewClient()
	if os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc" {
		client = otlptracegrpc.NewClient()
	}
	exporter, err := otlptrace.New(context.Background(), client)
	if err != nil {
		log.Fatal(err)
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter))
	tracer := provider.Tracer("support")
	run(tracer, "lookup_order", "Your refund of 5 € is on its way 📦", 90)
	run(tracer, "delete_database", "No.", 91)
	if err := provider.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
}
