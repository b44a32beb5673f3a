package io.siltstone.cluster;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import org.apache.flink.api.common.functions.AggregateFunction;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.api.common.state.AggregatingState;
import org.apache.flink.api.common.state.AggregatingStateDescriptor;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.state.MapState;
import org.apache.flink.api.common.state.MapStateDescriptor;
import org.apache.flink.api.common.state.ReducingState;
import org.apache.flink.api.common.state.ReducingStateDescriptor;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.ValueState;
import org.apache.flink.api.common.state.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.util.CollectionUtil;
import org.apache.flink.util.Collector;

/** Updates every kind of keyed state with each event and reports what it then reads. Timers take entries out again. */
final class Ledger extends Faulty {
    /** Timers stay pending across several checkpoints. */
    static final long DELAY_MS = 20_000;
    /** A list is cleared when it has this many elements. */
    static final int LIST_LENGTH_MAX = 7;
    /** Longer than any run: state with this TTL must never go missing. */
    static final StateTtlConfig LASTING = StateTtlConfig.newBuilder(Duration.ofDays(1)).build();

    private static final long serialVersionUID = 1;

    private final boolean ttl;
    private transient ValueState<Long> count;
    private transient ListState<String> recent;
    private transient MapState<Long, String> pending;
    private transient ReducingState<Long> sum;
    private transient AggregatingState<Long, Long> meanTime;

    Ledger(String home, boolean ttl) {
        super(home);
        this.ttl = ttl;
    }

    @Override
    public void open(OpenContext ignored) {
        RuntimeContext context = getRuntimeContext();
        count = context.getState(configured(new ValueStateDescriptor<>("count", Types.LONG)));
        recent = context.getListState(configured(new ListStateDescriptor<>("recent", Types.STRING)));
        pending = context.getMapState(configured(new MapStateDescriptor<>("pending", Types.LONG, Types.STRING)));
        sum = context.getReducingState(configured(new ReducingStateDescriptor<>("sum", Long::sum, Types.LONG)));
        meanTime = context.getAggregatingState(configured(
                new AggregatingStateDescriptor<>("mean-time", new Mean(), Types.TUPLE(Types.LONG, Types.LONG))));
    }

    private <D extends StateDescriptor<?, ?>> D configured(D descriptor) {
        if (ttl) {
            descriptor.enableTimeToLive(LASTING);
        }
        return descriptor;
    }

    @Override
    public void processElement(Event event, Context context, Collector<String> out) throws Exception {
        failIfAsked(event);
        count.update(Objects.requireNonNullElse(count.value(), 0L) + 1);
        sum.add(event.id());
        meanTime.add(event.time());

        recent.add(event.payload());
        List<String> list = CollectionUtil.iterableToList(recent.get());
        if (list.size() == LIST_LENGTH_MAX) {
            recent.clear();
        }

        pending.put(event.time(), event.payload());
        context.timerService().registerEventTimeTimer(event.time() + DELAY_MS);
        Map<Long, String> map = new TreeMap<>();
        pending.entries().forEach(entry -> map.put(entry.getKey(), entry.getValue()));

        out.collect(Results.line(
                name(), event.key(), event.id(), count.value(), sum.get(), meanTime.get(), list.hashCode(),
                map.hashCode()));
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<String> out) throws Exception {
        out.collect(Results.line(name() + "-timer", context.getCurrentKey(), time, pending.get(time - DELAY_MS)));
        pending.remove(time - DELAY_MS);
    }

    String name() {
        return ttl ? "ttl-ledger" : "ledger";
    }

    private static final class Mean implements AggregateFunction<Long, Tuple2<Long, Long>, Long> {
        private static final long serialVersionUID = 1;

        @Override
        public Tuple2<Long, Long> createAccumulator() {
            return Tuple2.of(0L, 0L);
        }

        @Override
        public Tuple2<Long, Long> add(Long value, Tuple2<Long, Long> total) {
            return merge(total, Tuple2.of(value, 1L));
        }

        @Override
        public Tuple2<Long, Long> merge(Tuple2<Long, Long> left, Tuple2<Long, Long> right) {
            return Tuple2.of(left.f0 + right.f0, left.f1 + right.f1);
        }

        @Override
        public Long getResult(Tuple2<Long, Long> total) {
            return total.f0 / total.f1;
        }
    }
}
