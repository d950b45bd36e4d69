import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.ByteString;
import java.io.IOException;
import org.apache.flink.shaded.netty4.io.netty.bootstrap.ServerBootstrap;
import org.apache.flink.shaded.netty4.io.netty.buffer.ByteBufUtil;
import org.apache.flink.shaded.netty4.io.netty.buffer.Unpooled;
import org.apache.flink.shaded.netty4.io.netty.channel.Channel;
import org.apache.flink.shaded.netty4.io.netty.channel.ChannelHandlerContext;
import org.apache.flink.shaded.netty4.io.netty.channel.ChannelInitializer;
import org.apache.flink.shaded.netty4.io.netty.channel.SimpleChannelInboundHandler;
import org.apache.flink.shaded.netty4.io.netty.channel.nio.NioEventLoopGroup;
import org.apache.flink.shaded.netty4.io.netty.channel.socket.nio.NioServerSocketChannel;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.DefaultFullHttpResponse;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.FullHttpRequest;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpObjectAggregator;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpResponseStatus;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpServerCodec;
import org.apache.flink.shaded.netty4.io.netty.handler.codec.http.HttpVersion;
import org.apache.flink.statefun.sdk.egress.generated.KafkaProducerRecord;
import org.apache.flink.statefun.sdk.reqreply.generated.FromFunction;
import org.apache.flink.statefun.sdk.reqreply.generated.ToFunction;
import org.apache.flink.statefun.sdk.reqreply.generated.TypedValue;

/**
 * The running total as a remote function of StateFun. Like {@code example-total}, it has one thread and no SDK, and
 * writes every total.
 *
 * <p>Its argument is the output topic.
 */
public final class TotalFunction extends SimpleChannelInboundHandler<FullHttpRequest> {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final String STATE = "total";
    private static final String STATE_TYPE = "bench/total";
    private static final String CONTEXT = "\"specversion\":\"1.0\",\"source\":\"/examples/total\","
            + "\"type\":\"dev.weir.example.total\",\"datacontenttype\":\"application/json\"";

    private final String output;

    private TotalFunction(String output) {
        this.output = output;
    }

    public static void main(String[] arguments) throws InterruptedException {
        var connections = new ChannelInitializer<Channel>() {
            @Override
            protected void initChannel(Channel channel) {
                var function = new TotalFunction(arguments[0]);
                channel.pipeline().addLast(new HttpServerCodec(), new HttpObjectAggregator(1 << 24), function);
            }
        };
        new ServerBootstrap()
                .group(new NioEventLoopGroup(1))
                .channel(NioServerSocketChannel.class)
                .childHandler(connections)
                .bind("127.0.0.1", 8080)
                .sync();
    }

    @Override
    protected void channelRead0(ChannelHandlerContext context, FullHttpRequest request) throws IOException {
        var batch = ToFunction.parseFrom(ByteBufUtil.getBytes(request.content())).getInvocation();
        var body = Unpooled.wrappedBuffer((batch.getStateCount() == 0 ? declareState() : add(batch)).toByteArray());
        var response = new DefaultFullHttpResponse(HttpVersion.HTTP_1_1, HttpResponseStatus.OK, body);
        response.headers().set("content-type", "application/octet-stream").set("content-length", body.readableBytes());
        context.writeAndFlush(response);
    }

    private static FromFunction declareState() {
        var state = FromFunction.PersistedValueSpec.newBuilder().setStateName(STATE).setTypeTypename(STATE_TYPE);
        var missing = FromFunction.IncompleteInvocationContext.newBuilder().addMissingValues(state);
        return FromFunction.newBuilder().setIncompleteInvocationContext(missing).build();
    }

    /** A request has one key, with all the events that came for it during its last request. */
    private FromFunction add(ToFunction.InvocationBatchRequest batch) throws IOException {
        TypedValue stored = batch.getState(0).getStateValue();
        JsonNode old = stored.getHasValue() ? JSON.readTree(stored.getValue().toByteArray()) : JSON.missingNode();
        long sum = old.path("sum").asLong();
        long count = old.path("count").asLong();
        var result = FromFunction.InvocationResponse.newBuilder();
        for (var invocation : batch.getInvocationsList()) {
            JsonNode sale = JSON.readTree(invocation.getArgument().getValue().toByteArray());
            sum += JSON.readTree(sale.get("data").asText()).get("amount").asLong();
            count += 1;
            String event = "{" + CONTEXT + ",\"id\":" + JSON.writeValueAsString(sale.get("id").asText())
                    + ",\"data\":" + JSON.writeValueAsString(total(sum, count)) + "}";
            var record = KafkaProducerRecord.newBuilder()
                    .setTopic(output)
                    .setKey(batch.getTarget().getId())
                    .setValueBytes(ByteString.copyFromUtf8(event));
            String type = "type.googleapis.com/" + KafkaProducerRecord.getDescriptor().getFullName();
            result.addOutgoingEgressesBuilder()
                    .setEgressNamespace("bench")
                    .setEgressType("totals")
                    .setArgument(value(type, record.build().toByteString()));
        }
        result.addStateMutationsBuilder()
                .setMutationType(FromFunction.PersistedValueMutation.MutationType.MODIFY)
                .setStateName(STATE)
                .setStateValue(value(STATE_TYPE, ByteString.copyFromUtf8(total(sum, count))));
        return FromFunction.newBuilder().setInvocationResult(result).build();
    }

    private static String total(long sum, long count) {
        return "{\"sum\":" + sum + ",\"count\":" + count + "}";
    }

    private static TypedValue value(String type, ByteString bytes) {
        return TypedValue.newBuilder().setTypename(type).setHasValue(true).setValue(bytes).build();
    }
}
