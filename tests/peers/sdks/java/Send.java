// Sends a passing and a failing trace with the Java SDK, which `OTEL_*` variables configure.

import io.opentelemetry.api.common.AttributeKey;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.sdk.autoconfigure.AutoConfiguredOpenTelemetrySdk;
import java.util.List;

public class Send {
  static final String OPERATION = "gen_ai.operation.name";

  static String messages(String role, String text) {
    return "[{\"role\": \"%s\", \"parts\": [{\"type\": \"text\", \"content\": \"%s\"}]}]"
        .formatted(role, text);
  }

  static void run(Tracer tracer, String tool, String answer, long tokens) {
    var root = tracer.spanBuilder("invoke_agent support").setAttribute(OPERATION, "invoke_agent").startSpan();
    try (var scope = root.makeCurrent()) {
      tracer.spanBuilder("execute_tool " + tool)
          .setAttribute(OPERATION, "execute_tool")
          .setAttribute("gen_ai.tool.name", tool)
          .startSpan()
          .end();
      tracer.spanBuilder("chat")
          .setAttribute(OPERATION, "chat")
          .setAttribute("gen_ai.input.messages", messages("user", "Where is my money?"))
          .setAttribute("gen_ai.output.messages", messages("assistant", answer))
          .setAttribute("gen_ai.usage.input_tokens", tokens)
          .setAttribute("gen_ai.usage.output_tokens", 10)
          .setAttribute("gen_ai.request.temperature", 0.5)
          .setAttribute("gen_ai.request.stream", false)
          .setAttribute(AttributeKey.stringArrayKey("gen_ai.response.finish_reasons"), List.of("stop"))
          .startSpan()
          .end();
    }
    root.end();
  }

  public static void main(String[] arguments) {
    // The hook would close the SDK a second time, and sometimes get to say so on stderr.
    var configured = AutoConfiguredOpenTelemetrySdk.builder().disableShutdownHook().build();
    try (var sdk = configured.getOpenTelemetrySdk()) {
      var tracer = sdk.getTracer("support");
      run(tracer, "lookup_order", "Your refund of 5 € is on its way 📦", 90);
      run(tracer, "delete_database", "No.", 91);
    }
  }
}
