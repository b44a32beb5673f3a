package io.siltstone.cluster;

import java.time.Duration;
import org.apache.flink.api.common.serialization.SimpleStringEncoder;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.core.fs.Path;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.KeyedStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.rollingpolicies.OnCheckpointRollingPolicy;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.EventTimeSessionWindows;
import org.apache.flink.streaming.api.windowing.assigners.SlidingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/** The job: one source, keyed operators side by side, and Flink's transactional file sink. */
final class Pipeline {
    /** Sliding windows are twice this long. */
    static final long SLIDE_MS = 15_000;
    static final long SESSION_GAP_MS = 3_000;

    private Pipeline() {}

    @SuppressWarnings("deprecation") // See EventSource.
    static void define(StreamExecutionEnvironment environment, String home, boolean stateV2) {
        DataStream<Event> events = named("events", environment.addSource(new EventSource(home)));
        KeyedStream<Event, String> keyed = events.keyBy(Event::key);

        DataStream<String> lines = named("sessions", keyed
                .window(EventTimeSessionWindows.withGap(Duration.ofMillis(SESSION_GAP_MS)))
                .apply(new IdSum("session")));
        lines = lines.union(named("sliding", keyed
                .window(SlidingEventTimeWindows.of(Duration.ofMillis(2 * SLIDE_MS), Duration.ofMillis(SLIDE_MS)))
                .reduce((a, b) -> new Event(a.id() + b.id(), b.key(), b.time(), b.payload()), new IdSum("sliding"))));
        for (Ledger ledger : new Ledger[] {new Ledger(home, false), new Ledger(home, true)}) {
            lines = lines.union(named(ledger.name(), keyed.process(ledger, Types.STRING)));
        }
        if (stateV2) {
            lines = lines.union(named("v2", events.keyBy(Event::key).enableAsyncState().process(new AsyncLedger())));
        }

        FileSink<String> sink = FileSink
                .forRowFormat(new Path(Results.directory(home).toUri()), new SimpleStringEncoder<String>())
                .withRollingPolicy(OnCheckpointRollingPolicy.build())
                .build();
        lines.sinkTo(sink).uid("results").setParallelism(1);
    }

    private static <T> DataStream<T> named(String name, SingleOutputStreamOperator<T> operator) {
        return operator.name(name).uid(name);
    }

    private record IdSum(String name) implements WindowFunction<Event, String, String, TimeWindow> {
        @Override
        public void apply(String key, TimeWindow window, Iterable<Event> events, Collector<String> out) {
            long sum = 0;
            for (Event event : events) {
                sum += event.id();
            }
            out.collect(Results.line(name, key, window.getStart(), window.getEnd(), sum));
        }
    }
}
