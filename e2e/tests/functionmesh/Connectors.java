import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.function.Consumer;
import org.apache.pulsar.functions.api.Record;
import org.apache.pulsar.io.core.BatchSource;
import org.apache.pulsar.io.core.BatchSourceTriggerer;
import org.apache.pulsar.io.core.Sink;
import org.apache.pulsar.io.core.SinkContext;
import org.apache.pulsar.io.core.Source;
import org.apache.pulsar.io.core.SourceContext;

/** Connectors whose output a test can predict. Pulsar's distribution comes without any. */
public class Connectors {
    /** Sends each of the configured words once. */
    public static class Words implements Source<String> {
        private final BlockingQueue<String> words = new LinkedBlockingQueue<>();

        public void open(Map<String, Object> config, SourceContext context) {
            ((Iterable<?>) config.get("words")).forEach(word -> words.add(word.toString()));
        }

        public Record<String> read() throws InterruptedException {
            String word = words.take();
            return () -> word;
        }

        public void close() {}
    }

    /** Logs each message, with the secret `token`. */
    public static class Log implements Sink<byte[]> {
        private SinkContext context;

        public void open(Map<String, Object> config, SinkContext context) {
            this.context = context;
        }

        public void write(Record<byte[]> record) {
            String text = new String(record.getValue(), StandardCharsets.UTF_8);
            context.getLogger().info("sunk {} with {}", text, context.getSecret("token"));
            record.ack();
        }

        public void close() {}
    }

    /** Discovers one task, and sends its name. */
    public static class Batch implements BatchSource<String> {
        private String task;

        public void open(Map<String, Object> config, SourceContext context) {}

        public void discover(Consumer<byte[]> tasks) {
            tasks.accept("batch".getBytes(StandardCharsets.UTF_8));
        }

        public void prepare(byte[] task) {
            this.task = new String(task, StandardCharsets.UTF_8);
        }

        public Record<String> readNext() {
            String value = task;
            task = null;
            return value == null ? null : () -> value;
        }

        public void close() {}
    }

    public static class Once implements BatchSourceTriggerer {
        public void init(Map<String, Object> config, SourceContext context) {}

        public void start(Consumer<String> trigger) {
            trigger.accept("now");
        }

        public void stop() {}
    }
}
