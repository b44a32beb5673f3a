//! The figures that scenarios yield.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{Plan, Scenario};

/// In running order, with the rows of a scenario together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Row {
    /// Bytes uploaded per changed byte, with 1% rewritten between checkpoints
    UploadMean,
    /// The same, in the worst checkpoint
    UploadWorst,
    /// The largest checkpoint over the live data
    UploadSize,
    /// The writer's stop for a checkpoint, at p99
    Pause,
    /// The slowest of the 1,000 writes after it, at p99
    PauseNext,
    /// Read keys chosen uniformly, after those checkpoints
    SteadyGet,
    /// Read keys that are absent, after those checkpoints
    SteadyMiss,
    /// Like steady-get, after reopening
    ReopenedGet,
    /// Like steady-miss, after reopening
    ReopenedMiss,
    /// Data uploaded by a checkpoint with no change
    UploadIdle,
    /// Like upload-mean, with JSON values
    UploadJson,
    /// Like upload-mean, with keys chosen by Zipf 0.99
    UploadSkew,
    /// Like pause, with a tenth of --keys writes between checkpoints
    PauseLarge,
    /// Restore two subtasks into empty directories
    Restore,
    /// Copy the restored directories with cp -r
    RestoreCopy,
    /// Go from two subtasks to three
    RescaleOut,
    /// Go from three subtasks to two
    RescaleIn,
    /// The most that a rescaled subtask downloads, over its share
    RescaleDownload,
    /// Like rmw, on a hundredth of the keys
    FewKeys,
    /// Like rmw, on ten times the keys
    ManyKeys,
    /// Like rmw, with values of 8 bytes
    TinyValues,
    /// Like rmw, with values of 1 KiB
    KibValues,
    /// Like rmw, with values of 64 KiB
    HugeValues,
    /// Like rmw, with string keys that share 64 bytes
    LongKeys,
    /// Like rmw, over 50 states
    ManyStates,
    /// Like rmw, over 8 stores
    ManyStores,
    /// Like rmw, with a checkpoint every 10,000 operations
    FrequentCheckpoints,
    /// Like rmw, right after reopening
    Restored,
    /// One operation of rmw, at the 99.99th percentile
    RmwP9999,
    /// The slowest operation of rmw
    RmwSlowest,
    /// Read keys whose files are not in the page cache
    ColdGet,
    /// The same, with the keys passed ahead
    ColdGetAhead,
    /// Read, change and write keys whose files are not in the page cache
    ColdRmw,
    /// The same, with the keys passed ahead
    ColdRmwAhead,
    /// Working files for each record with a JSON value
    ColdDisk,
    /// Working files over the live data, with ever-new keys that expire
    TtlDisk,
    /// What is left of them a minute after all has expired
    TtlDiskLeft,
    /// Like cold-get, with more state than the machine has memory
    BeyondGet,
    /// The same, with the keys passed ahead
    BeyondGetAhead,
    /// Like cold-rmw, with more state than the machine has memory
    BeyondRmw,
    /// The same, with the keys passed ahead
    BeyondRmwAhead,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Unit {
    pub symbol: &'static str,
    /// The heading of its table.
    pub title: &'static str,
    pub decimals: usize,
}

impl Row {
    pub fn scenario(self) -> Scenario {
        match self {
            Self::UploadJson => Scenario::Rounds(Plan::Json),
            Self::UploadSkew => Scenario::Rounds(Plan::Skew),
            Self::PauseLarge => Scenario::Rounds(Plan::Large),
            Self::Restore | Self::RestoreCopy | Self::RescaleOut | Self::RescaleIn | Self::RescaleDownload => {
                Scenario::Rescale
            }
            Self::RmwP9999 | Self::RmwSlowest => Scenario::Cells(Self::RmwP9999),
            Self::ColdGet | Self::ColdGetAhead | Self::ColdRmw | Self::ColdRmwAhead | Self::ColdDisk => {
                Scenario::Cells(Self::ColdGet)
            }
            Self::TtlDisk | Self::TtlDiskLeft => Scenario::Cells(Self::TtlDisk),
            Self::BeyondGet | Self::BeyondGetAhead | Self::BeyondRmw | Self::BeyondRmwAhead => {
                Scenario::Cells(Self::BeyondGet)
            }
            shape if shape.is_shape() => Scenario::Cells(shape),
            _ => Scenario::Rounds(Plan::Uniform),
        }
    }

    pub fn is_shape(self) -> bool {
        (Self::FewKeys..=Self::Restored).contains(&self)
    }

    pub fn is_read(self) -> bool {
        matches!(self, Self::SteadyGet | Self::SteadyMiss | Self::ReopenedGet | Self::ReopenedMiss)
    }

    pub fn is_rescale(self) -> bool {
        matches!(self, Self::RescaleOut | Self::RescaleIn | Self::RescaleDownload)
    }

    pub fn unit(self) -> Unit {
        let (symbol, title, decimals) = match self {
            Self::UploadMean | Self::UploadWorst | Self::UploadJson | Self::UploadSkew => {
                ("B/B", "Bytes uploaded per changed byte", 2)
            }
            Self::UploadSize | Self::RescaleDownload | Self::TtlDisk => ("x", "Ratio of sizes", 2),
            Self::TtlDiskLeft => ("x", "Share of the peak", 4),
            Self::Pause | Self::PauseNext | Self::PauseLarge => ("us", "Microseconds at p99", 1),
            Self::SteadyGet | Self::SteadyMiss | Self::ReopenedGet | Self::ReopenedMiss => {
                ("ns/op", "Nanoseconds per read", 1)
            }
            Self::UploadIdle | Self::ColdDisk => ("B", "Bytes", 0),
            Self::Restore | Self::RestoreCopy | Self::RescaleOut | Self::RescaleIn => ("ms", "Milliseconds", 1),
            Self::RmwP9999 | Self::RmwSlowest => ("us", "Microseconds", 1),
            _ => ("ns/op", "Nanoseconds per operation", 0),
        };
        Unit { symbol, title, decimals }
    }
}
