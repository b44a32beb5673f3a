package io.siltstone.cluster;

import static io.siltstone.cluster.Checks.check;

import java.net.URI;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** One submission of the {@link Pipeline}, steered through Flink's REST API. */
final class Job {
    private final Cluster cluster;
    private final String home;
    private final String id;
    private final String url;
    private int failuresExpected;

    Job(Cluster cluster, String home, Map<String, String> options, boolean stateV2) throws Exception {
        Map<String, String> all = new HashMap<>(Map.of(
                "execution.target", "remote",
                "rest.address", Cluster.HOST,
                "rest.port", Integer.toString(cluster.restPort()),
                "pipeline.jars", Path.of(home, "job.jar").toUri().toString(),
                "execution.checkpointing.dir", checkpoints(home).toUri().toString(),
                "execution.checkpointing.externalized-checkpoint-retention", "RETAIN_ON_CANCELLATION",
                // The driver triggers every checkpoint, so it knows which one a recovery must use.
                "execution.checkpointing.interval", "1d",
                "execution.checkpointing.min-pause", "1d",
                "restart-strategy.type", "fixed-delay",
                "restart-strategy.fixed-delay.attempts", "10"));
        all.putAll(options);
        StreamExecutionEnvironment environment = new StreamExecutionEnvironment(Configuration.fromMap(all));
        Pipeline.define(environment, home, stateV2);
        this.cluster = cluster;
        this.home = home;
        id = environment.executeAsync("ledgers").getJobID().toString();
        url = "/jobs/" + id;
    }

    static Path checkpoints(String home) {
        return Path.of(home, "checkpoints");
    }

    /** Waits for a condition, unless the job fails for good. */
    void await(String what, Callable<Boolean> condition) throws Exception {
        Checks.await(what, () -> {
            if (state().equals("FAILED")) {
                // The later failures are mostly repeats.
                List<String> failures = failures();
                throw new AssertionError(
                        "The job failed before " + what + ":\n" + failures.get(failures.size() - 1 - failuresExpected));
            }
            return condition.call();
        });
    }

    /** Waits until every task runs, in an attempt that began at or after the given time. */
    void awaitRunning(long sinceMs) throws Exception {
        await("all tasks running", () -> {
            JsonNode vertices = cluster.get(url).path("vertices");
            boolean running = !vertices.isEmpty();
            for (JsonNode vertex : vertices) {
                running &= vertex.at("/tasks/RUNNING").asInt() == vertex.get("parallelism").asInt()
                        && vertex.get("start-time").asLong() >= sinceMs;
            }
            return running;
        });
    }

    /** Waits for the restart after a fault that the driver caused at the given time. */
    void awaitRecovery(long faultMs, Snapshot from) throws Exception {
        awaitRunning(faultMs);
        await("a restore of checkpoint " + from.id(),
                () -> cluster.get(url + "/checkpoints").at("/latest/restored/id").asLong() == from.id());
        // The loss of a process may fail the job more than once, but never inside the backend.
        List<String> failures = failures();
        for (String failure : failures) {
            check(!failure.contains("io.siltstone.flink") && !failure.contains("Could not restore"), "%s", failure);
        }
        failuresExpected = failures.size();
    }

    /** Waits for the job to end in this state, with no restart that could have hidden a fault. */
    void awaitEnd(String state) throws Exception {
        await("the state " + state, () -> state().equals(state));
        checkNoNewFailure();
    }

    void checkNoNewFailure() throws Exception {
        List<String> failures = failures();
        check(failures.size() == failuresExpected, "The job failed unasked:%n%s", String.join("\n", failures));
    }

    String state() throws Exception {
        return cluster.get(url + "/status").get("status").asText();
    }

    /** Stack traces, the latest first. */
    List<String> failures() throws Exception {
        return cluster.get(url + "/exceptions").at("/exceptionHistory/entries").findValuesAsText("stacktrace");
    }

    Snapshot checkpoint() throws Exception {
        long number = outcome("/checkpoints/", triggerCheckpoint()).get("checkpointId").asLong();
        return Snapshot.read(checkpoints(home).resolve(id).resolve("chk-" + number));
    }

    String triggerCheckpoint() throws Exception {
        return trigger("/checkpoints", Map.of());
    }

    /** What the JobManager knows of the checkpoint that was triggered last. */
    JsonNode latestCheckpoint() throws Exception {
        return cluster.get(url + "/checkpoints").at("/history/0");
    }

    Path stop(SavepointFormatType format) throws Exception {
        String target = Path.of(home, "savepoints").toUri().toString();
        String trigger = trigger("/stop", Map.of("targetDirectory", target, "formatType", format));
        String location = outcome("/savepoints/", trigger).get("location").asText();
        awaitEnd("FINISHED");
        return Path.of(URI.create(location));
    }

    void cancel() throws Exception {
        cluster.request("PATCH", url, null);
        awaitEnd("CANCELED");
    }

    private String trigger(String path, Map<String, ?> body) throws Exception {
        return cluster.request("POST", url + path, body).get("request-id").asText();
    }

    private JsonNode outcome(String path, String trigger) throws Exception {
        await("a snapshot", () -> cluster.get(url + path + trigger).hasNonNull("operation"));
        JsonNode operation = cluster.get(url + path + trigger).get("operation");
        check(!operation.hasNonNull("failure-cause"), "The snapshot failed: %s%n%s",
                operation.at("/failure-cause/stack-trace").asText(), String.join("\n", failures()));
        return operation;
    }

    /** The metrics of one group in an operator's first subtask, by name. Flink fetches them in the background. */
    Map<String, String> metrics(String operator, String group) throws Exception {
        String prefix = operator + "." + group + ".";
        Map<String, String> values = new TreeMap<>();
        for (JsonNode vertex : cluster.get(url).get("vertices")) {
            String path = url + "/vertices/" + vertex.get("id").asText() + "/subtasks/0/metrics";
            for (String name : cluster.get(path).findValuesAsText("id")) {
                if (name.startsWith(prefix)) {
                    String value = cluster.get(path + "?get=" + name).at("/0/value").asText();
                    values.put(name.substring(prefix.length()), value);
                }
            }
        }
        return values;
    }
}
