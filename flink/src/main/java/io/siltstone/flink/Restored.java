package io.siltstone.flink;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.runtime.state.IncrementalKeyedStateHandle;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;
import org.apache.flink.runtime.state.StateSerializerProvider;
import org.apache.flink.runtime.state.metainfo.StateMetaInfoSnapshot;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** An open store, with what it has taken from a checkpoint or a savepoint. */
record Restored<K>(TypeSerializer<K> keySerializer, Channel channel, Catalog catalog, UploadLedger ledger) {
    private static final Logger LOG = LoggerFactory.getLogger(Restored.class);

    static <K> Restored<K> from(KeyedStateBackendParameters<K> parameters, Store store, Transfers transfers)
            throws Exception {
        long started = System.nanoTime();
        List<IncrementalKeyedStateHandle> incremental = new ArrayList<>();
        List<KeyedStateHandle> canonical = new ArrayList<>();
        for (KeyedStateHandle handle : parameters.getStateHandles()) {
            if (handle instanceof IncrementalKeyedStateHandle files) {
                incremental.add(files);
            } else if (handle != null) {
                canonical.add(handle);
            }
        }
        if (!incremental.isEmpty() && !canonical.isEmpty()) {
            throw new IOException("the snapshot mixes the native and the canonical format");
        }
        var keys = StateSerializerProvider.fromNewRegisteredSerializer(parameters.getKeySerializer());
        NativeRestore<K> restore = new NativeRestore<>(parameters, store, transfers);
        restore.run(incremental, keys);
        Channel channel = Channel.ofTask(store);
        Catalog catalog = new Catalog(store, channel);
        for (StateMetaInfoSnapshot meta : restore.states()) {
            catalog.restore(meta);
        }
        new CanonicalImport<>(parameters, keys, channel, catalog).run(canonical);
        if (!catalog.all().isEmpty()) {
            LOG.info("Restored {} states of {} from a {} snapshot in {} ms.", catalog.all().size(),
                    parameters.getOperatorIdentifier(), canonical.isEmpty() ? "native" : "canonical",
                    TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - started));
        }
        return new Restored<>(keys.currentSchemaSerializer(), channel, catalog, new UploadLedger(restore.reusable()));
    }
}
