// The C++ half of import.rs.

#include <rocksdb/db.h>
#include <rocksdb/utilities/checkpoint.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>

using namespace rocksdb;

struct Database {
    const char* directory;
    uint8_t first_group;
    uint8_t end_group;
};

namespace {

void check(const Status& status) {
    if (!status.ok()) throw std::runtime_error(status.ToString());
}

std::string prefix(uint8_t group) { return std::string(1, static_cast<char>(group)); }

std::unique_ptr<ExportImportFilesMetaData> export_files(const Database& source, const Database& target,
                                                        const Options& options, const char* family) {
    std::unique_ptr<DB> db;
    std::vector<ColumnFamilyHandle*> handles;
    check(DB::Open(options, source.directory, {{kDefaultColumnFamilyName, options}, {family, options}}, &handles, &db));
    const std::unique_ptr<ColumnFamilyHandle> unused(handles[0]), handle(handles[1]);

    // Imported families must not overlap. Clipping rewrites files, so it is done only where they might.
    std::vector<LiveFileMetaData> files;
    db->GetLiveFilesMetaData(&files);
    const auto strays = [&](const LiveFileMetaData& file) {
        return file.smallestkey < prefix(source.first_group) || file.largestkey >= prefix(source.end_group);
    };
    if (std::any_of(files.begin(), files.end(), strays)) {
        check(db->ClipColumnFamily(handle.get(), prefix(std::max(source.first_group, target.first_group)),
                                   prefix(std::min(source.end_group, target.end_group))));
    }

    Checkpoint* created = nullptr;
    check(Checkpoint::Create(db.get(), &created));
    const std::unique_ptr<Checkpoint> checkpoint(created);
    ExportImportFilesMetaData* exported = nullptr;
    check(checkpoint->ExportColumnFamily(handle.get(), std::string(source.directory) + "-export", &exported));
    return std::unique_ptr<ExportImportFilesMetaData>(exported);
}

}  // namespace

extern "C" bool peers_merge(const Database* sources, size_t source_count, const Database* target, const char* family,
                            char* message, size_t message_capacity) try {
    Options options;
    options.create_if_missing = true;
    options.compression = kSnappyCompression;
    // These databases close at once, and would have to wait for a compaction to stop.
    options.disable_auto_compactions = true;

    std::vector<std::unique_ptr<ExportImportFilesMetaData>> exports;
    std::vector<const ExportImportFilesMetaData*> imports;
    for (size_t at = 0; at < source_count; at++) {
        exports.push_back(export_files(sources[at], *target, options, family));
        if (!exports.back()->files.empty()) imports.push_back(exports.back().get());
    }
    if (imports.empty()) return true;

    std::unique_ptr<DB> db;
    check(DB::Open(options, target->directory, &db));
    ImportColumnFamilyOptions import;
    import.move_files = true;
    ColumnFamilyHandle* handle = nullptr;
    check(db->CreateColumnFamilyWithImport(options, family, import, imports, &handle));
    check(db->DestroyColumnFamilyHandle(handle));
    return true;
} catch (const std::exception& error) {
    std::snprintf(message, message_capacity, "%s", error.what());
    return false;
}
