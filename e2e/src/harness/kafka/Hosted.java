import java.io.IOException;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler;
import org.apache.kafka.server.policy.AlterConfigPolicy;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Plug-ins that give Apache Kafka the rules of a hosted cluster. */
public final class Hosted {
    private Hosted() {}

    /**
     * Confluent Cloud's limits on settings. A topic with "refused" in its name cannot have the owner's mark. From the
     * creation of a topic "bar-MARK" to that of "allow-MARK", no marker topic can have that mark.
     */
    public static final class Policy implements CreateTopicPolicy, AlterConfigPolicy {
        private static final Map<String, String> CLEANUP = new ConcurrentHashMap<>();
        private static final Set<String> BARRED = ConcurrentHashMap.newKeySet();

        public Policy() {}

        @Override
        public void validate(CreateTopicPolicy.RequestMetadata request) {
            if (request.topic().startsWith("bar-")) {
                BARRED.add(request.topic().substring("bar-".length()));
            } else if (request.topic().startsWith("allow-")) {
                BARRED.remove(request.topic().substring("allow-".length()));
            } else if (BARRED.contains(String.valueOf(request.configs().get("retention.bytes")))) {
                throw new PolicyViolationException("the quota is used up");
            }
            check(request.topic(), request.configs(), false);
        }

        @Override
        public void validate(AlterConfigPolicy.RequestMetadata request) {
            check(request.resource().name(), request.configs(), true);
        }

        private static void check(String topic, Map<String, String> settings, boolean exists) {
            within(settings.get("max.message.bytes"), 0, 8 << 20);
            within(settings.get("segment.bytes"), 50 << 20, 1 << 30);
            if (topic.contains("refused") && settings.get("message.timestamp.before.max.ms") != null) {
                throw new PolicyViolationException("that setting cannot be set");
            }
            String cleanup = settings.get("cleanup.policy") == null ? "delete" : settings.get("cleanup.policy");
            if (exists && cleanup.equals("compact,delete") && "delete".equals(CLEANUP.get(topic))) {
                throw new PolicyViolationException("change the policy to compact first");
            }
            CLEANUP.put(topic, cleanup);
        }

        private static void within(String value, long least, long most) {
            if (value != null && (Long.parseLong(value) < least || Long.parseLong(value) > most)) {
                throw new PolicyViolationException(value + " is out of range");
            }
        }

        @Override
        public void configure(Map<String, ?> settings) {}

        @Override
        public void close() {}
    }

    /** Kafka's own check of a token, and a demand for the SASL extensions that Confluent Cloud needs. */
    public static final class Validator extends OAuthBearerValidatorCallbackHandler {
        private static final Map<String, String> EXTENSIONS = Map.of("logicalCluster", "lkc-1", "identityPoolId", "pool-1");

        public Validator() {}

        @Override
        public void handle(Callback[] callbacks) throws IOException, UnsupportedCallbackException {
            super.handle(callbacks);
            for (Callback callback : callbacks) {
                if (callback instanceof OAuthBearerExtensionsValidatorCallback given
                        && !given.inputExtensions().map().equals(EXTENSIONS)) {
                    given.error("logicalCluster", "the extensions are wrong");
                }
            }
        }
    }
}
