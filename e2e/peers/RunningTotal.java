import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The stream engine's peer in the benchmark: the same function over the same socket, on Kafka Streams.
 *
 * <p>Arguments: the input topic, the output topic, and then settings of the form name=value.
 */
public final class RunningTotal implements Processor<Bytes, byte[], Bytes, byte[]> {
    private static final JsonFactory JSON = new JsonFactory();
    private static final byte[] HEAD = ascii(
            "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/cloudevents-bundle+json\r\ncontent-length: ");
    private static final byte[] SALE = ascii("{\"sale\":");
    private static final byte[] TOTAL = ascii(",\"total\":");
    private static final String LENGTH = "content-length: ";

    private final ByteBuffer buffer = ByteBuffer.allocate(1 << 16);
    private ProcessorContext<Bytes, byte[]> context;
    private KeyValueStore<Bytes, byte[]> totals;
    private SocketChannel function;

    private RunningTotal() {}

    public static void main(String[] arguments) {
        var settings = new Properties();
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("producer.batch.size", "131072");
        settings.put("consumer.max.poll.records", "5000");
        for (String setting : Arrays.copyOfRange(arguments, 2, arguments.length)) {
            String[] parts = setting.split("=", 2);
            settings.put(parts[0], parts[1]);
        }
        var keys = Serdes.Bytes();
        var values = Serdes.ByteArray();
        // In memory, which is its fastest store. The cache writes each key to the changelog once in a commit.
        var store = Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("totals"), keys, values);
        var topology = new Topology()
                .addSource("in", keys.deserializer(), values.deserializer(), arguments[0])
                .addProcessor("call", RunningTotal::new, "in")
                .addStateStore(store.withCachingEnabled(), "call")
                .addSink("out", arguments[1], keys.serializer(), values.serializer(), "call");
        var streams = new KafkaStreams(topology, settings);
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    @Override
    public void init(ProcessorContext<Bytes, byte[]> context) {
        this.context = context;
        totals = context.getStateStore("totals");
    }

    @Override
    public void process(Record<Bytes, byte[]> record) {
        try {
            send(record.value(), totals.get(record.key()));
            byte[] total = receive();
            totals.put(record.key(), total);
            context.forward(record.withValue(total));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    // Java's HTTP client knows no Unix sockets, and this does less than any library would.
    private void send(byte[] sale, byte[] total) throws IOException {
        if (function == null) {
            function = SocketChannel.open(UnixDomainSocketAddress.of(System.getenv("UNIX_DOMAIN_SOCKET")));
        }
        int length = SALE.length + sale.length + (total == null ? 0 : TOTAL.length + total.length) + 1;
        buffer.clear().put(HEAD).put(ascii(length + "\r\n\r\n")).put(SALE).put(sale);
        if (total != null) {
            buffer.put(TOTAL).put(total);
        }
        buffer.put((byte) '}').flip();
        while (buffer.hasRemaining()) {
            function.write(buffer);
        }
    }

    private byte[] receive() throws IOException {
        buffer.clear();
        while (function.read(buffer) > 0) {
            String text = new String(buffer.array(), 0, buffer.position(), StandardCharsets.ISO_8859_1);
            int body = text.indexOf("\r\n\r\n") + 4;
            if (body < 4) {
                continue;
            }
            int digits = text.indexOf(LENGTH) + LENGTH.length();
            if (text.length() >= body + Integer.parseInt(text, digits, text.indexOf('\r', digits), 10)) {
                return member(Arrays.copyOfRange(buffer.array(), body, buffer.position()));
            }
        }
        throw new IOException("the function has hung up");
    }

    private static byte[] member(byte[] bundle) throws IOException {
        try (JsonParser parser = JSON.createParser(bundle)) {
            parser.nextToken();
            if (!"total".equals(parser.nextFieldName()) || parser.nextToken() != JsonToken.START_OBJECT) {
                throw new IOException("the answer has no total");
            }
            int start = (int) parser.currentTokenLocation().getByteOffset();
            parser.skipChildren();
            return Arrays.copyOfRange(bundle, start, (int) parser.currentLocation().getByteOffset());
        }
    }

    private static byte[] ascii(String text) {
        return text.getBytes(StandardCharsets.US_ASCII);
    }
}
