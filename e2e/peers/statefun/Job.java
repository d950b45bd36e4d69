import org.apache.flink.statefun.flink.harness.Harness;

/** Runs the {@code module.yaml} of the class path on Flink, in this process, with a checkpoint every second. */
public final class Job {
    private Job() {}

    public static void main(String[] arguments) throws Exception {
        new Harness()
                .withConfiguration("execution.checkpointing.mode", "EXACTLY_ONCE")
                .withConfiguration("execution.checkpointing.interval", "1s")
                .withConfiguration("state.checkpoints.dir", "file:///tmp/checkpoints")
                // A failure must end the benchmark, not slow the peer down.
                .withConfiguration("restart-strategy", "none")
                .start();
    }
}
