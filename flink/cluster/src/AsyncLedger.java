package io.siltstone.cluster;

import java.util.ArrayList;
import java.util.List;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.state.v2.ListState;
import org.apache.flink.api.common.state.v2.ListStateDescriptor;
import org.apache.flink.api.common.state.v2.MapState;
import org.apache.flink.api.common.state.v2.MapStateDescriptor;
import org.apache.flink.api.common.state.v2.ValueState;
import org.apache.flink.api.common.state.v2.ValueStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.util.Collector;

/**
 * A smaller {@link Ledger} on the State V2 API. There an event may overtake the timers of an earlier watermark, so
 * events report nothing that timers change.
 */
final class AsyncLedger extends KeyedProcessFunction<String, Event, String> {
    private static final long serialVersionUID = 1;

    private transient ValueState<Long> count;
    private transient ListState<Long> ids;
    private transient MapState<Long, String> pending;

    @Override
    public void open(OpenContext ignored) {
        ValueStateDescriptor<Long> lasting = new ValueStateDescriptor<>("count", Types.LONG);
        lasting.enableTimeToLive(Ledger.LASTING);
        count = getRuntimeContext().getState(lasting);
        ids = getRuntimeContext().getListState(new ListStateDescriptor<>("ids", Types.LONG));
        pending = getRuntimeContext().getMapState(new MapStateDescriptor<>("pending", Types.LONG, Types.STRING));
    }

    @Override
    public void processElement(Event event, Context context, Collector<String> out) {
        context.timerService().registerEventTimeTimer(event.time() + Ledger.DELAY_MS);
        pending.asyncPut(event.time(), event.payload());
        count.asyncValue().thenAccept(before -> {
            long after = before == null ? 1 : before + 1;
            List<Long> list = new ArrayList<>();
            count.asyncUpdate(after)
                    .thenCompose(done -> ids.asyncAdd(event.id()))
                    .thenCompose(done -> ids.asyncGet())
                    .thenCompose(elements -> elements.onNext((Long id) -> {
                        list.add(id);
                    }))
                    .thenAccept(done -> out.collect(Results.line("v2", event.key(), after, list.hashCode())));
        });
    }

    @Override
    public void onTimer(long time, OnTimerContext context, Collector<String> out) {
        String key = context.getCurrentKey();
        pending.asyncGet(time - Ledger.DELAY_MS).thenAccept(payload -> {
            out.collect(Results.line("v2-timer", key, time, payload));
            pending.asyncRemove(time - Ledger.DELAY_MS);
        });
    }
}
