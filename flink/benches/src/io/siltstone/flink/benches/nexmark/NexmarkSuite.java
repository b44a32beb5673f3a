package io.siltstone.flink.benches.nexmark;

import io.siltstone.flink.benches.Option;
import io.siltstone.flink.benches.ProcessCpu;
import io.siltstone.flink.benches.Run;
import io.siltstone.flink.benches.Suite;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.CoreOptions;
import org.apache.flink.runtime.checkpoint.CheckpointStatsSnapshot;
import org.apache.flink.runtime.jobgraph.JobGraph;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.TableDescriptor;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;

/** Runs Nexmark's state-heavy queries one after another on a cluster inside this JVM. */
public final class NexmarkSuite implements Suite {
    private static final Option RATE = new Option("rate", "100000", "events per second of event time");
    private static final Option WARMUP = new Option("warmup", "10", "size of an unmeasured first pass, in percent");

    private record Outcome(Duration cpu, Duration wall, String answer, CheckpointStatsSnapshot checkpoints) {}

    @Override
    public String name() {
        return "nexmark";
    }

    @Override
    public String unit() {
        return "events per CPU second";
    }

    @Override
    public boolean higherIsBetter() {
        return true;
    }

    @Override
    public String backends() {
        return "hashmap,rocksdb,siltstone";
    }

    @Override
    public Option sizes() {
        return new Option("events", "4000000", "numbers of events");
    }

    @Override
    public List<Option> settings() {
        return List.of(RATE, WARMUP);
    }

    @Override
    public List<List<String>> batches() {
        return List.of(List.of("q4", "q5", "q7", "q8", "q9", "q11", "q18", "q19", "q20"));
    }

    @Override
    public int heapBytesPerUnit(List<String> rows) {
        return 1500;
    }

    @Override
    public void measure(Run run, List<String> queries) throws Exception {
        Configuration config = run.configuration(flinkOptions());
        var cluster = new MiniCluster(new MiniClusterConfiguration.Builder()
                .setConfiguration(config)
                .setNumSlotsPerTaskManager(config.get(CoreOptions.DEFAULT_PARALLELISM))
                .withRandomPorts()
                .build());
        cluster.start();
        // Otherwise the first queries would pay for compiling Flink itself.
        long warmupEvents = (long) run.size() * run.number(WARMUP) / 100;
        if (warmupEvents > 0) {
            for (String query : queries) execute(cluster, plan(config, query, warmupEvents, run.number(RATE)));
        }
        for (String query : queries) {
            JobGraph job = plan(config, query, run.size(), run.number(RATE));
            System.gc();
            ProcessCpu.awaitIdle();
            record(run, query, execute(cluster, job));
        }
        cluster.close();
    }

    private static Map<String, String> flinkOptions() throws IOException {
        return Map.of(
                "parallelism.default", "1",
                "rest.bind-address", "localhost",
                "restart-strategy.type", "none",
                "execution.checkpointing.dir", Files.createTempDirectory("checkpoints").toUri().toString(),
                "execution.checkpointing.interval", "10s",
                // Nexmark is customarily run with these, which spare a slow backend many accesses.
                "table.exec.mini-batch.enabled", "true",
                "table.exec.mini-batch.allow-latency", "2s",
                "table.exec.mini-batch.size", "50000");
    }

    private static JobGraph plan(Configuration config, String query, long events, int rate) throws IOException {
        var environment = new StreamExecutionEnvironment(config);
        var tables = StreamTableEnvironment.create(environment);
        for (String statement : sql("tables").formatted(events, rate).strip().split(";")) tables.executeSql(statement);
        tables.createStatementSet()
                .addInsert(TableDescriptor.forConnector(Connector.NAME).build(), tables.sqlQuery(sql(query)))
                .attachAsDataStream();
        return environment.getStreamGraph().getJobGraph();
    }

    private static Outcome execute(MiniCluster cluster, JobGraph job) throws Exception {
        Duration cpuBefore = ProcessCpu.used();
        long startedNs = System.nanoTime();
        cluster.executeJobBlocking(job);
        Duration wall = Duration.ofNanos(System.nanoTime() - startedNs);
        Duration cpu = ProcessCpu.used().minus(cpuBefore);
        var checkpoints = cluster.getArchivedExecutionGraph(job.getJobID()).get().getCheckpointStatsSnapshot();
        return new Outcome(cpu, wall, Digest.take(), checkpoints);
    }

    private static void record(Run run, String query, Outcome outcome) throws IOException {
        if (outcome.answer().isEmpty()) throw new IllegalStateException(query + " has no result to compare");
        long checkpoints = outcome.checkpoints().getCounts().getNumberOfCompletedCheckpoints();
        if (checkpoints == 0) throw new IllegalStateException(query + " took no checkpoint");
        double cpuSeconds = outcome.cpu().toMillis() / 1e3;
        run.record(query, run.size() / cpuSeconds, outcome.answer(),
                "%.1f s CPU, %.1f s wall, %d checkpoints of up to %d MiB, %s".formatted(
                        cpuSeconds, outcome.wall().toMillis() / 1e3, checkpoints,
                        outcome.checkpoints().getSummaryStats().getStateSizeStats().getMaximum() >> 20,
                        outcome.answer()));
    }

    private static String sql(String name) throws IOException {
        try (var stream = NexmarkSuite.class.getResourceAsStream("/nexmark/" + name + ".sql")) {
            return new String(stream.readAllBytes(), StandardCharsets.UTF_8);
        }
    }
}
