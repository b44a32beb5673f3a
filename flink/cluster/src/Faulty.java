package io.siltstone.cluster;

import java.io.IOException;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.core.memory.DataInputView;
import org.apache.flink.core.memory.DataOutputView;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.functions.KeyedProcessFunction;
import org.apache.flink.types.Value;

/** A keyed function that throws, or hangs in a checkpoint, when the driver asks. */
abstract class Faulty extends KeyedProcessFunction<String, Event, String> implements CheckpointedFunction {
    static final String FAILURE = "The driver asked this task to fail";
    private static final long serialVersionUID = 1;

    private final String home;

    Faulty(String home) {
        this.home = home;
    }

    final void failIfAsked(Event event) throws IOException {
        if (event.id() % Event.BATCH == 0 && Signal.FAIL.take(home)) {
            throw new IOException(FAILURE);
        }
    }

    @Override
    public final void initializeState(FunctionInitializationContext context) throws Exception {
        Brake brake = new Brake();
        brake.home = home;
        context.getOperatorStateStore()
                .getListState(new ListStateDescriptor<>("brake", Brake.class))
                .update(List.of(brake));
    }

    @Override
    public final void snapshotState(FunctionSnapshotContext context) {}

    /**
     * Operator state that can hang while it is written. Flink writes it in the asynchronous phase, after the keyed
     * state, so the backend has uploaded files that it never acknowledges, and the task goes on processing events.
     */
    public static final class Brake implements Value {
        private static final long serialVersionUID = 1;

        private String home;

        @Override
        public void write(DataOutputView out) throws IOException {
            if (Signal.HOLD.take(home)) {
                Signal.HELD_BY.set(home, ProcessHandle.current().pid());
                while (true) {
                    LockSupport.park();
                }
            }
            out.writeUTF(home);
        }

        @Override
        public void read(DataInputView in) throws IOException {
            home = in.readUTF();
        }
    }
}
