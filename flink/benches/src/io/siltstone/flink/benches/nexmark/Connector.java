package io.siltstone.flink.benches.nexmark;

import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.ConfigOptions;
import org.apache.flink.connector.datagen.source.DataGeneratorSource;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.sink.DynamicTableSink;
import org.apache.flink.table.connector.sink.SinkV2Provider;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.SourceProvider;
import org.apache.flink.table.factories.DynamicTableSinkFactory;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.RowType;

/** Makes {@link Generator} and {@link Digest} tables, with no conversion of rows on the way in or out. */
public final class Connector implements DynamicTableSourceFactory, DynamicTableSinkFactory {
    static final String NAME = "nexmark";
    private static final ConfigOption<Long> EVENTS = ConfigOptions.key("events").longType().noDefaultValue();
    private static final ConfigOption<Integer> RATE = ConfigOptions.key("rate").intType().noDefaultValue();

    private record Events(DataType type, long count, int rate) implements ScanTableSource {
        @Override
        public ChangelogMode getChangelogMode() {
            return ChangelogMode.insertOnly();
        }

        @Override
        public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
            // One reader, so that every key sees its events in the same order in each run.
            return SourceProvider.of(
                    new DataGeneratorSource<>(new Generator(rate), count, context.createTypeInformation(type)), 1);
        }

        @Override
        public DynamicTableSource copy() {
            return new Events(type, count, rate);
        }

        @Override
        public String asSummaryString() {
            return NAME;
        }
    }

    private record Output(RowType type) implements DynamicTableSink {
        /** The digest needs each retraction in full. */
        @Override
        public ChangelogMode getChangelogMode(ChangelogMode requested) {
            return ChangelogMode.all();
        }

        @Override
        public SinkRuntimeProvider getSinkRuntimeProvider(DynamicTableSink.Context context) {
            return SinkV2Provider.of(new Digest(type));
        }

        @Override
        public DynamicTableSink copy() {
            return new Output(type);
        }

        @Override
        public String asSummaryString() {
            return NAME;
        }
    }

    @Override
    public String factoryIdentifier() {
        return NAME;
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Set.of();
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Set.of(EVENTS, RATE);
    }

    @Override
    public DynamicTableSource createDynamicTableSource(Context context) {
        var options = FactoryUtil.createTableFactoryHelper(this, context).getOptions();
        return new Events(context.getPhysicalRowDataType(), options.get(EVENTS), options.get(RATE));
    }

    @Override
    public DynamicTableSink createDynamicTableSink(Context context) {
        return new Output((RowType) context.getPhysicalRowDataType().getLogicalType());
    }
}
