package io.siltstone.flink;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.List;
import org.apache.flink.api.common.state.StateTtlConfig;
import org.apache.flink.api.common.state.v2.AggregatingState;
import org.apache.flink.api.common.state.v2.AggregatingStateDescriptor;
import org.apache.flink.api.common.state.v2.ListState;
import org.apache.flink.api.common.state.v2.ListStateDescriptor;
import org.apache.flink.api.common.state.v2.MapState;
import org.apache.flink.api.common.state.v2.MapStateDescriptor;
import org.apache.flink.api.common.state.v2.ReducingState;
import org.apache.flink.api.common.state.v2.ReducingStateDescriptor;
import org.apache.flink.api.common.state.v2.State;
import org.apache.flink.api.common.state.v2.StateDescriptor;
import org.apache.flink.api.common.state.v2.ValueState;
import org.apache.flink.api.common.state.v2.ValueStateDescriptor;
import org.apache.flink.api.common.typeutils.base.LongSerializer;
import org.apache.flink.api.common.typeutils.base.StringSerializer;
import org.apache.flink.runtime.asyncprocessing.EpochManager;
import org.apache.flink.runtime.asyncprocessing.StateExecutionController;
import org.apache.flink.runtime.asyncprocessing.declare.DeclarationManager;
import org.apache.flink.runtime.mailbox.SyncMailboxExecutor;
import org.apache.flink.runtime.state.AsyncKeyedStateBackend;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.VoidNamespace;
import org.apache.flink.runtime.state.VoidNamespaceSerializer;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;

/** Flink's own adaptor for State V2 drops the TTL and never disposes of the backend. Ours must do neither. */
class StateV2Test {
    private static final StringSerializer STRINGS = StringSerializer.INSTANCE;

    @AutoClose
    private final Slot slot = new Slot();

    private AsyncKeyedStateBackend<String> backend;
    private ValueState<String> value;
    private ListState<String> list;
    private MapState<String, String> map;
    private ReducingState<Long> reducing;
    private AggregatingState<String, Long> aggregating;

    @Test
    void everyKindExpiresOnTimeAfterARestore() throws Exception {
        open(List.of());
        write();
        open(new Coordinator(slot).checkpoint(backend).handles());

        slot.nowMs = 99;
        assertThat(value.value()).isEqualTo("text");
        assertThat(list.get()).containsExactly("text");
        assertThat(map.get("text")).isEqualTo("text");
        assertThat(reducing.get()).isEqualTo(1);
        assertThat(aggregating.get()).isEqualTo(4);

        slot.nowMs = 100;
        assertThat(value.value()).isNull();
        assertThat(list.get()).isNullOrEmpty();
        assertThat(map.get("text")).isNull();
        assertThat(reducing.get()).isNull();
        assertThat(aggregating.get()).isNull();
    }

    @Test
    void confirmationsReachTheBackend() throws Exception {
        open(List.of());
        write();
        var job = new Coordinator(slot);
        job.checkpoint(backend);
        assertThat(job.checkpoint(backend).placeholders()).isNotEmpty();
    }

    @Test
    void disposeReleasesEverything() throws Exception {
        open(List.of());
        write();
        assertThat(slot.environment.getMemoryManager().verifyEmpty()).isFalse();
        backend.dispose();
        slot.assertReleased();
    }

    private void write() {
        value.asyncUpdate("text");
        list.asyncAdd("text");
        map.asyncPut("text", "text");
        reducing.asyncAdd(1L);
        aggregating.asyncAdd("text");
    }

    private void open(List<KeyedStateHandle> handles) throws Exception {
        backend = slot.openAsync(handles);
        var controller = new StateExecutionController<>(
                new SyncMailboxExecutor(),
                (message, failure) -> {
                    throw new AssertionError(message, failure);
                },
                backend.createStateExecutor(), new DeclarationManager(), EpochManager.ParallelMode.SERIAL_BETWEEN_EPOCH,
                Slot.KEY_GROUPS, 1, 0, 100, backend, null);
        backend.setup(controller);
        controller.setCurrentContext(controller.buildContext("record", "key"));
        value = expiring(new ValueStateDescriptor<>("value", STRINGS));
        list = expiring(new ListStateDescriptor<>("list", STRINGS));
        map = expiring(new MapStateDescriptor<>("map", STRINGS, STRINGS));
        reducing = expiring(new ReducingStateDescriptor<>("reducing", Long::sum, LongSerializer.INSTANCE));
        aggregating = expiring(
                new AggregatingStateDescriptor<>("aggregating", new Operator.Letters(), LongSerializer.INSTANCE));
    }

    private <S extends State> S expiring(StateDescriptor<?> descriptor) throws Exception {
        descriptor.enableTimeToLive(StateTtlConfig.newBuilder(Duration.ofMillis(100)).build());
        return backend.getOrCreateKeyedState(VoidNamespace.INSTANCE, VoidNamespaceSerializer.INSTANCE, descriptor);
    }
}
