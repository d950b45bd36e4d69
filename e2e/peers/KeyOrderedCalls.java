import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelEoSStreamProcessor;
import io.confluent.parallelconsumer.vertx.VertxParallelEoSStreamProcessor;
import io.vertx.core.Future;
import io.vertx.core.Vertx;
import io.vertx.core.VertxOptions;
import io.vertx.core.buffer.Buffer;
import io.vertx.core.http.HttpClientOptions;
import io.vertx.core.http.HttpMethod;
import io.vertx.core.http.PoolOptions;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetSocketAddress;
import java.net.StandardSocketOptions;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * A KafkaSource's peer in the benchmark: the same requests in key order, on Confluent's Parallel Consumer.
 *
 * <p>Arguments: the topic, the sink's URL, the client (threads, virtual or vertx), the calls in flight, the records to
 * buffer, and then the consumer's settings of the form name=value.
 */
public final class KeyOrderedCalls {
    private final String topic;
    private final URI sink;
    private final String source;

    private KeyOrderedCalls(String topic, URI sink) {
        this.topic = topic;
        this.sink = sink;
        source = "/apis/v1/namespaces/bench/kafkasources" + sink.getPath() + "#" + topic;
    }

    public static void main(String[] arguments) {
        var settings = new Properties();
        settings.put("enable.auto.commit", "false");
        settings.put("auto.offset.reset", "earliest");
        settings.put("isolation.level", "read_committed");
        settings.put("receive.buffer.bytes", "-1");
        for (String setting : Arrays.copyOfRange(arguments, 5, arguments.length)) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(Integer.parseInt(arguments[3]))
                .messageBufferSize(Integer.parseInt(arguments[4]))
                .build();
        var calls = new KeyOrderedCalls(arguments[0], URI.create(arguments[1]));
        switch (arguments[2]) {
            case "threads" -> calls.blocking(new ParallelEoSStreamProcessor<>(options));
            case "virtual" -> calls.blocking(new OnVirtualThreads(options));
            case "vertx" -> calls.nonBlocking(options);
            default -> throw new IllegalArgumentException("there is no client " + arguments[2]);
        }
    }

    private void headers(ConsumerRecord<String, byte[]> record, BiConsumer<String, String> put) {
        put.accept("content-type", new String(record.headers().lastHeader("content-type").value(), StandardCharsets.UTF_8));
        put.accept("content-length", Integer.toString(record.value().length));
        put.accept("ce-specversion", "1.0");
        put.accept("ce-type", "dev.knative.kafka.event");
        put.accept("ce-source", source);
        put.accept("ce-time", Instant.ofEpochMilli(record.timestamp()).toString());
        put.accept("ce-id", "partition:" + record.partition() + "/offset:" + record.offset());
        put.accept("ce-subject", "partition:" + record.partition() + "#" + record.offset());
        put.accept("ce-key", record.key());
        put.accept("ce-partitionkey", record.key());
        put.accept("ce-knativekafkapartition", Integer.toString(record.partition()));
        put.accept("ce-knativekafkaoffset", Long.toString(record.offset()));
        put.accept("prefer", "reply");
        put.accept("kn-namespace", "bench");
    }

    private void nonBlocking(ParallelConsumerOptions<String, byte[]> options) {
        var vertx = Vertx.vertx(new VertxOptions().setEventLoopPoolSize(1));
        var target = new HttpClientOptions().setDefaultHost(sink.getHost()).setDefaultPort(sink.getPort());
        var client = vertx.createHttpClient(target, new PoolOptions().setHttp1MaxSize(options.getMaxConcurrency()));
        var processor = new VertxParallelEoSStreamProcessor<String, byte[]>(vertx, null, options);
        processor.subscribe(List.of(topic));
        processor.vertxFuture(context -> client.request(HttpMethod.POST, sink.getPath())
                .compose(request -> {
                    var record = context.getSingleConsumerRecord();
                    headers(record, request::putHeader);
                    return request.send(Buffer.buffer(record.value()));
                })
                .compose(response -> response.statusCode() / 100 == 2
                        ? Future.succeededFuture()
                        : Future.failedFuture("the sink answered " + response.statusCode())));
    }

    private void blocking(ParallelEoSStreamProcessor<String, byte[]> processor) {
        var connections = ThreadLocal.withInitial(Connection::new);
        processor.subscribe(List.of(topic));
        processor.poll(context -> {
            try {
                connections.get().post(context.getSingleConsumerRecord());
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        });
    }

    /** A thread's own. It reads only answers without a body, and so does less than any library would. */
    private final class Connection {
        private final ByteBuffer buffer = ByteBuffer.allocateDirect(2048);
        private SocketChannel channel;

        void post(ConsumerRecord<String, byte[]> record) throws IOException {
            if (channel == null) {
                channel = SocketChannel.open(new InetSocketAddress(sink.getHost(), sink.getPort()));
                channel.setOption(StandardSocketOptions.TCP_NODELAY, true);
            }
            var head = new StringBuilder(512).append("POST ").append(sink.getPath()).append(" HTTP/1.1\r\nhost: ");
            head.append(sink.getAuthority()).append("\r\n");
            headers(record, (name, value) -> head.append(name).append(": ").append(value).append("\r\n"));
            buffer.clear().put(head.append("\r\n").toString().getBytes(StandardCharsets.ISO_8859_1));
            buffer.put(record.value()).flip();
            while (buffer.hasRemaining()) {
                channel.write(buffer);
            }
            buffer.clear();
            // Until the last four bytes are CR LF CR LF.
            while (buffer.position() < 4 || buffer.getInt(buffer.position() - 4) != 0x0d0a0d0a) {
                if (channel.read(buffer) <= 0) {
                    throw new IOException("the sink has hung up");
                }
            }
            if (buffer.get("HTTP/1.1 ".length()) != '2') {
                throw new IOException("the sink has refused the record");
            }
        }
    }

    private static final class OnVirtualThreads extends ParallelEoSStreamProcessor<String, byte[]> {
        OnVirtualThreads(ParallelConsumerOptions<String, byte[]> options) {
            super(options);
        }

        @Override
        protected ThreadPoolExecutor setupWorkerPool(int size) {
            var threads = Thread.ofVirtual().factory();
            return new ThreadPoolExecutor(size, size, 0, TimeUnit.SECONDS, new LinkedBlockingQueue<>(), threads);
        }
    }
}
