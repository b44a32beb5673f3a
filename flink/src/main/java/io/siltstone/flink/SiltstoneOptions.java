package io.siltstone.flink;

import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;

/** The backend's options. None is needed. */
public final class SiltstoneOptions {
    public static final ConfigOption<String> LOCAL_DIRECTORIES = ConfigOptions.key("state.backend.siltstone.localdir")
            .stringType()
            .noDefaultValue()
            .withFallbackKeys("state.backend.rocksdb.localdir")
            .withDescription("Directories on local disks for working files, separated by commas. "
                    + "The default is the TaskManager's working directory.");

    public static final ConfigOption<Integer> TRANSFER_THREADS =
            ConfigOptions.key("state.backend.siltstone.transfer-threads")
                    .intType()
                    .defaultValue(4)
                    .withDescription("How many files each subtask of an operator uploads or downloads at a time.");

    private SiltstoneOptions() {}
}
