package io.siltstone.flink;

import java.lang.reflect.Field;
import java.lang.reflect.Proxy;
import java.util.List;
import org.apache.flink.api.common.JobID;
import org.apache.flink.api.common.typeutils.TypeSerializer;
import org.apache.flink.runtime.asyncprocessing.AsyncExecutionController;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.state.AsyncKeyedStateBackend;
import org.apache.flink.runtime.state.CheckpointStorage;
import org.apache.flink.runtime.state.ConfigurableStateBackend;
import org.apache.flink.runtime.state.KeyGroupRange;
import org.apache.flink.runtime.state.KeyedStateHandle;
import org.apache.flink.runtime.state.storage.JobManagerCheckpointStorage;
import org.apache.flink.runtime.state.v2.StateBackendTestV2Base;
import org.apache.flink.testutils.junit.extensions.parameterized.Parameter;
import org.apache.flink.testutils.junit.extensions.parameterized.ParameterizedTestExtension;
import org.apache.flink.testutils.junit.extensions.parameterized.Parameters;
import org.junit.jupiter.api.extension.ExtendWith;

/** Flink's suite for backends behind the State V2 API. */
@ExtendWith(ParameterizedTestExtension.class)
class FlinkStateV2SuiteTest extends StateBackendTestV2Base<SiltstoneStateBackend> {
    // The suite's methods are templates, which run once for each parameter.
    @Parameter
    public CheckpointStorage storage;

    @Parameters
    public static List<CheckpointStorage> storages() {
        return List.of(new JobManagerCheckpointStorage());
    }

    @Override
    protected ConfigurableStateBackend getStateBackend() {
        return new SiltstoneStateBackend();
    }

    @Override
    protected CheckpointStorage getCheckpointStorage() {
        return storage;
    }

    @Override
    protected void restoreJob() {
        jobID = new JobID();
    }

    @Override
    protected <K> AsyncKeyedStateBackend<K> createAsyncKeyedBackend(
            int subtask, int parallelism, TypeSerializer<K> keys, KeyGroupRange range, Environment environment)
            throws Exception {
        return followingKeys(super.createAsyncKeyedBackend(subtask, parallelism, keys, range, environment));
    }

    @Override
    protected <K> AsyncKeyedStateBackend<K> restoreAsyncKeyedBackend(
            int subtask, int parallelism, TypeSerializer<K> keys, KeyGroupRange range, List<KeyedStateHandle> state,
            Environment environment) throws Exception {
        return followingKeys(super.restoreAsyncKeyedBackend(subtask, parallelism, keys, range, state, environment));
    }

    /**
     * An operator makes its backend the controller's listener, which is how a synchronous backend learns the current
     * key. The suite was written for ForSt and sets no listener, so this does.
     */
    @SuppressWarnings("unchecked")
    private static <K> AsyncKeyedStateBackend<K> followingKeys(AsyncKeyedStateBackend<K> backend) throws Exception {
        Field listener = AsyncExecutionController.class.getDeclaredField("switchContextListener");
        listener.setAccessible(true);
        ClassLoader loader = backend.getClass().getClassLoader();
        Class<?>[] types = {AsyncKeyedStateBackend.class};
        return (AsyncKeyedStateBackend<K>) Proxy.newProxyInstance(loader, types, (self, call, args) -> {
            if (call.getName().equals("setup")) {
                listener.set(args[0], backend);
            }
            return call.invoke(backend, args);
        });
    }
}
