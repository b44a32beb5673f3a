package io.siltstone.cluster;

import java.util.List;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.functions.source.legacy.SourceFunction;
import org.apache.flink.streaming.api.watermark.Watermark;

/** Emits the events in order, as far as the driver allows. Events and watermarks interleave alike on every replay. */
@SuppressWarnings("deprecation") // This interface lets a batch and its watermark go out under one lock.
final class EventSource implements SourceFunction<Event>, CheckpointedFunction {
    private static final long serialVersionUID = 1;
    /** Spreads the events out, so that they are still arriving while a checkpoint is taken. */
    private static final long PAUSE_MS = 10;

    private final String home;
    private transient ListState<Long> saved;
    private transient long position;
    private transient volatile boolean cancelled;

    EventSource(String home) {
        this.home = home;
    }

    @Override
    public void run(SourceContext<Event> context) throws Exception {
        while (!cancelled && position != Signal.END.get(home)) {
            if (position < Signal.LIMIT.get(home)) {
                emitBatch(context);
                Signal.POSITION.set(home, position);
            }
            Thread.sleep(PAUSE_MS);
        }
    }

    private void emitBatch(SourceContext<Event> context) {
        synchronized (context.getCheckpointLock()) {
            for (int i = 0; i < Event.BATCH; i++) {
                Event event = Event.of(position++);
                context.collectWithTimestamp(event, event.time());
            }
            context.emitWatermark(new Watermark(Event.watermarkAfter(position)));
        }
    }

    @Override
    public void cancel() {
        cancelled = true;
    }

    @Override
    public void initializeState(FunctionInitializationContext context) throws Exception {
        saved = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("position", Types.LONG));
        saved.get().forEach(restored -> position = restored);
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) throws Exception {
        saved.update(List.of(position));
    }
}
