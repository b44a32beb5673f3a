package io.siltstone.flink;

import io.siltstone.flink.StoredState.Kind;
import io.siltstone.flink.StoredState.Layout;
import java.util.List;
import java.util.concurrent.RunnableFuture;
import java.util.stream.Stream;
import org.apache.flink.api.common.state.AggregatingStateDescriptor;
import org.apache.flink.api.common.state.ReducingStateDescriptor;
import org.apache.flink.api.common.state.State;
import org.apache.flink.api.common.state.StateDescriptor;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.core.fs.CloseableRegistry;
import org.apache.flink.runtime.checkpoint.CheckpointOptions;
import org.apache.flink.runtime.state.AbstractKeyedStateBackend;
import org.apache.flink.runtime.state.CheckpointStreamFactory;
import org.apache.flink.runtime.state.DoneFuture;
import org.apache.flink.runtime.state.InternalKeyContextImpl;
import org.apache.flink.runtime.state.KeyGroupedInternalPriorityQueue;
import org.apache.flink.runtime.state.Keyed;
import org.apache.flink.runtime.state.KeyedBackendSerializationProxy;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.PriorityComparable;
import org.apache.flink.runtime.state.RegisteredKeyValueStateBackendMetaInfo;
import org.apache.flink.runtime.state.SavepointResources;
import org.apache.flink.runtime.state.SnapshotExecutionType;
import org.apache.flink.runtime.state.SnapshotResult;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;
import org.apache.flink.runtime.state.StateSnapshotTransformer.StateSnapshotTransformFactory;
import org.apache.flink.runtime.state.heap.HeapPriorityQueueElement;
import org.apache.flink.runtime.state.metrics.LatencyTrackingStateConfig;
import org.apache.flink.runtime.state.metrics.SizeTrackingStateConfig;
import org.apache.flink.util.StateMigrationException;

/** The keyed state and timers of one subtask. */
final class SiltstoneKeyedStateBackend<K> extends AbstractKeyedStateBackend<K> {
    private final Store store;
    private final Channel channel;
    private final Catalog catalog;
    private final Checkpointer checkpointer;
    private final KeyStreams<K> keyStreams;
    private final RowKey currentKey = new RowKey();

    SiltstoneKeyedStateBackend(
            KeyedStateBackendParameters<K> parameters,
            Store store,
            Restored<K> restored,
            Checkpointer checkpointer,
            LatencyTrackingStateConfig latencyTracking,
            SizeTrackingStateConfig sizeTracking) {
        // The registry among the parameters is closed once the restore has ended.
        super(parameters.getKvStateRegistry(), restored.keySerializer(),
                parameters.getEnv().getUserCodeClassLoader().asClassLoader(), parameters.getEnv().getExecutionConfig(),
                parameters.getTtlTimeProvider(), latencyTracking, sizeTracking, new CloseableRegistry(),
                new InternalKeyContextImpl<>(parameters.getKeyGroupRange(), parameters.getNumberOfKeyGroups()));
        this.store = store;
        this.channel = restored.channel();
        this.catalog = restored.catalog();
        this.checkpointer = checkpointer;
        this.keyStreams = new KeyStreams<>(store, channel, catalog, keySerializer);
    }

    @Override
    public void setCurrentKey(K key) {
        super.setCurrentKey(key);
        currentKey.set(key, keySerializer, getCurrentKeyGroupIndex());
    }

    @Override
    public void setCurrentKeyAndKeyGroup(K key, int group) {
        super.setCurrentKeyAndKeyGroup(key, group);
        currentKey.set(key, keySerializer, group);
    }

    @Override
    public <N, V, E, S extends State, I extends S> I createOrUpdateInternalState(
            TypeSerializer<N> namespaceSerializer,
            StateDescriptor<S, V> descriptor,
            StateSnapshotTransformFactory<E> transformers)
            throws Exception {
        return createOrUpdateInternalState(namespaceSerializer, descriptor, transformers, false);
    }

    @Override
    @SuppressWarnings({"rawtypes", "unchecked"})
    public <N, V, E, S extends State, I extends S> I createOrUpdateInternalState(
            TypeSerializer<N> namespaceSerializer,
            StateDescriptor<S, V> descriptor,
            StateSnapshotTransformFactory<E> transformers,
            boolean provisional)
            throws Exception {
        Migration migration = new Migration(store, ttlTimeProvider, cancelStreamRegistry);
        StoredState state = catalog.register(descriptor, namespaceSerializer, transformers, provisional, migration);
        RegisteredKeyValueStateBackendMetaInfo<N, V> meta = state.keyValueMeta();
        Access access = new Access<>(channel, currentKey, numberOfKeyGroups, state.number(), keySerializer,
                meta.getNamespaceSerializer(), meta.getStateSerializer());
        return (I) switch (descriptor.getType()) {
            case VALUE -> new SiltstoneValueState<>(access, descriptor.getDefaultValue());
            case LIST -> new SiltstoneListState<>(access);
            case MAP -> new SiltstoneMapState<>(access);
            case REDUCING -> new SiltstoneReducingState<>(
                    access, ((ReducingStateDescriptor) descriptor).getReduceFunction());
            case AGGREGATING -> new SiltstoneAggregatingState<>(
                    access, ((AggregatingStateDescriptor) descriptor).getAggregateFunction());
            default -> throw new SiltstoneException("State of type " + descriptor.getType() + " is not supported.");
        };
    }

    @Override
    public <T extends HeapPriorityQueueElement & PriorityComparable<? super T> & Keyed<?>>
            KeyGroupedInternalPriorityQueue<T> create(String name, TypeSerializer<T> serializer, boolean provisional) {
        return create(name, serializer);
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T extends HeapPriorityQueueElement & PriorityComparable<? super T> & Keyed<?>>
            KeyGroupedInternalPriorityQueue<T> create(String name, TypeSerializer<T> serializer) {
        try {
            StoredState state = catalog.registerQueue(name, serializer);
            return state.layout() == Layout.TIMERS
                    ? (KeyGroupedInternalPriorityQueue<T>) new TimerQueue<>(channel, state, keyContext)
                    : ElementQueue.<T>ofAllGroups(channel, state, keyContext);
        } catch (StateMigrationException e) {
            throw new SiltstoneException(e.getMessage(), e);
        }
    }

    @Override
    public <N> Stream<K> getKeys(String state, N namespace) {
        return keyStreams.keys(List.of(state), namespace);
    }

    @Override
    public <N> Stream<K> getKeys(List<String> states, N namespace) {
        return keyStreams.keys(states, namespace);
    }

    @Override
    public <N> Stream<Tuple2<K, N>> getKeysAndNamespaces(String state) {
        return keyStreams.keysAndNamespaces(state);
    }

    @Override
    public RunnableFuture<SnapshotResult<KeyedStateHandle>> snapshot(
            long checkpointId, long timestamp, CheckpointStreamFactory streams, CheckpointOptions options)
            throws Exception {
        if (catalog.all().isEmpty()) {
            return DoneFuture.of(SnapshotResult.empty());
        }
        var serializers = new KeyedBackendSerializationProxy<>(keySerializer, catalog.snapshot(), false);
        return checkpointer.begin(checkpointId, capture(), serializers, streams, options, cancelStreamRegistry);
    }

    @Override
    public SavepointResources<K> savepoint() {
        return new SavepointResources<>(
                new CanonicalExport<>(catalog, keySerializer, keyContext, keyGroupCompressionDecorator, capture()),
                SnapshotExecutionType.ASYNCHRONOUS);
    }

    private Handle capture() {
        channel.flush();
        return new Handle(Native.snapshot(store.id()));
    }

    @Override
    public void notifyCheckpointComplete(long checkpointId) {
        checkpointer.ledger().confirm(checkpointId);
    }

    @Override
    public void notifyCheckpointAborted(long checkpointId) {
        checkpointer.ledger().abort(checkpointId);
    }

    /** Counts values, lists and map entries. */
    @Override
    public int numKeyValueStateEntries() {
        List<StoredState> states = catalog.all().stream().filter(state -> !state.isQueue()).toList();
        try (Handle snapshot = capture(); Batches items = ExportedItem.all(snapshot, states)) {
            return (int) items.stream(ExportedItem::read)
                    .filter(item -> item.startsRow() || states.get(item.state()).kind() == Kind.MAP)
                    .count();
        }
    }

    /** Rewrites all files, so that what has expired is gone. */
    void compact() {
        channel.flush();
        Native.compact(store.id());
    }

    @Override
    public boolean isSafeToReuseKVState() {
        return true;
    }

    @Override
    public String getBackendTypeIdentifier() {
        return "siltstone";
    }

    @Override
    public void dispose() {
        super.dispose();
        channel.close();
        store.close();
    }
}
