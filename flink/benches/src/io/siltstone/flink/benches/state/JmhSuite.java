package io.siltstone.flink.benches.state;

import io.siltstone.flink.benches.Option;
import io.siltstone.flink.benches.ProcessCpu;
import io.siltstone.flink.benches.Run;
import io.siltstone.flink.benches.Suite;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;
import org.openjdk.jmh.runner.options.VerboseMode;

/** Runs {@link Operations} under JMH. Loading takes longer than measuring, so JMH stays in the JVM that loaded. */
public final class JmhSuite implements Suite {
    private static final Option EXPIRY = new Option("expiry", "3", "percent of keys that expire per iteration");
    private static final Option WARMUPS = new Option("warmups", "2", "iterations before those measured");
    private static final Option ITERATIONS = new Option("iterations", "3", "measured iterations");
    private static final Option ITERATION_MS = new Option("iteration-ms", "300", "length of an iteration");
    private static final String TTL = "ttl-";
    private static final int REMOVALS_MAX = 200_000;

    /** Reads come first and see the data as loaded. Adds, which double the keys, come last. */
    private static final List<Batch> BATCHES = List.of(
            new Batch(Kind.VALUE, false, "valueGet", "valueUpdate valueAdd"),
            new Batch(Kind.LIST, false, "listGet listGetAndIterate", "listUpdate listAppend listAddAll listAdd"),
            new Batch(Kind.MAP, false, "mapGet mapContains mapIsEmpty mapKeys mapValues mapEntries mapIterator",
                    "mapUpdate mapRemove mapPutAll mapAdd"),
            new Batch(Kind.VALUE, true, "valueGet", "valueUpdate valueAdd"),
            new Batch(Kind.LIST, true, "listGet listGetAndIterate", "listUpdate listAppend listAddAll listAdd"),
            new Batch(Kind.MAP, true, "mapGet mapIsEmpty mapIterator", "mapUpdate mapPutAll mapAdd"));

    private record Batch(Kind<?> kind, boolean ttl, String reads, String writes) {
        List<String> rows() {
            return rows(reads + " " + writes);
        }

        List<String> rows(String operations) {
            return Stream.of(operations.split(" ")).map(operation -> ttl ? TTL + operation : operation).toList();
        }
    }

    @Override
    public String name() {
        return "jmh";
    }

    @Override
    public String unit() {
        return "ns/op";
    }

    @Override
    public boolean higherIsBetter() {
        return false;
    }

    @Override
    public String backends() {
        return "hashmap,forst,rocksdb,siltstone";
    }

    @Override
    public Option sizes() {
        return new Option("keys", "500000,5000000", "numbers of keys");
    }

    @Override
    public List<Option> settings() {
        return List.of(EXPIRY, WARMUPS, ITERATIONS, ITERATION_MS);
    }

    @Override
    public List<List<String>> batches() {
        return BATCHES.stream().map(Batch::rows).toList();
    }

    @Override
    public int heapBytesPerUnit(List<String> rows) {
        return batchOf(rows).kind() == Kind.MAP ? 1600 : 500;
    }

    /** What JMH would give a JVM that it forked. */
    @Override
    public List<String> jvmFlags() {
        return List.of(
                "-XX:+UnlockExperimentalVMOptions",
                "-XX:CompileCommand=quiet",
                "-XX:CompileCommandFile="
                        + Path.of(System.getProperty("benches.target"), "classes", "META-INF", "CompilerHints"),
                "-XX:CompileCommand=blackhole,org/openjdk/jmh/infra/Blackhole.consumeCompiler",
                "-DcompilerBlackholesEnabled=true");
    }

    @Override
    public void measure(Run run, List<String> rows) throws Exception {
        Batch batch = batchOf(rows);
        int expiredPercent = run.number(EXPIRY) * (run.number(WARMUPS) + run.number(ITERATIONS));
        if (batch.ttl() && (expiredPercent < 0 || expiredPercent >= Dataset.TTL_TICKS)) {
            throw new IllegalArgumentException("--expiry times all iterations must be from 0 to 99 percent");
        }
        var slot = new Slot(run.configuration(Map.of()));
        var data = new Dataset<>(slot, batch.kind(), run.size(), batch.ttl(), run.number(EXPIRY));
        Operations.loaded = data;
        for (String row : rows) {
            boolean written = data.fill();
            if (batch.rows(batch.reads()).contains(row)) {
                // Flink's benchmarks do this for lists alone.
                if (written && batch.kind() == Kind.LIST) data.compact();
                data.check();
            }
            ProcessCpu.awaitIdle();
            time(run, row);
        }
        Slot.release(data.backend);
    }

    private static Batch batchOf(List<String> rows) {
        return BATCHES.stream().filter(batch -> batch.rows().containsAll(rows)).findAny().orElseThrow();
    }

    private static void time(Run run, String row) throws Exception {
        var length = TimeValue.milliseconds(run.number(ITERATION_MS));
        // A timed iteration could run out of entries to remove, so that one is a counted batch.
        boolean counted = row.equals("mapRemove");
        int batchSize = counted ? Math.min(run.size(), REMOVALS_MAX) : 1;
        var options = new OptionsBuilder()
                .include(Pattern.quote(Operations.class.getName() + "." + row.replace(TTL, "")) + "$")
                .forks(0)
                .mode(counted ? Mode.SingleShotTime : Mode.AverageTime)
                .timeUnit(TimeUnit.NANOSECONDS)
                .warmupIterations(run.number(WARMUPS))
                .warmupTime(length)
                .warmupBatchSize(batchSize)
                .measurementIterations(run.number(ITERATIONS))
                .measurementTime(length)
                .measurementBatchSize(batchSize)
                .shouldFailOnError(true)
                .verbosity(VerboseMode.SILENT);
        var scores = new Runner(options.build()).runSingle().getPrimaryResult().getStatistics();
        run.record(row, scores.getMean() / batchSize, "",
                "%,.0f to %,.0f".formatted(scores.getMin() / batchSize, scores.getMax() / batchSize));
    }
}
