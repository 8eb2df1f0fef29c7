//! Which headers there are, and what goes into each.

pub struct Header {
    pub name: &'static str,
    pub guard: &'static str,
    pub includes: Option<&'static str>,
    pub about: &'static str,
    /// Files in src/capi, in the order of the header. A folder stands for those of its files that
    /// were not named before it. A header with no source file is not written.
    pub sources: &'static [&'static str],
    /// Files in pieces/ that follow them: C that cbindgen cannot write.
    pub pieces: &'static [&'static str],
    pub profiling: Profiling,
}

/// Where the `pgaspi_` names of a header's functions are declared.
#[derive(PartialEq)]
pub enum Profiling {
    InPgaspi,
    /// At the end of the header itself, because they need its types.
    InSameHeader,
}

pub const PGASPI: Header = Header {
    name: "PGASPI.h",
    guard: "PGASPI_H",
    includes: Some("GASPI.h"),
    about: "The profiling interface. Each pgaspi_X is the same function as gaspi_X, whose header
documents it. A tracer defines its own gaspi_X and calls pgaspi_X. The library itself calls
neither name.",
    sources: &[],
    pieces: &[],
    profiling: Profiling::InPgaspi,
};

pub const HEADERS: &[Header] = &[
    Header {
        name: "GASPI_types.h",
        guard: "GASPI_TYPES_H",
        includes: None,
        about: "The types and constants of GASPI.",
        sources: &["enums.rs", "types.rs"],
        pieces: &["constants.h", "config.h", "abi_guard.h"],
        profiling: Profiling::InPgaspi,
    },
    Header {
        name: "GASPI.h",
        guard: "GASPI_H",
        includes: Some("GASPI_types.h"),
        about: "GASPI: one-sided communication between the ranks of a job.

Any thread may call anything. A refused call has no effect; the first time that a function
gives each error code, it writes a line to stderr that names the cause. A timeout bounds
the waiting for other ranks, in milliseconds. After GASPI_TIMEOUT, repeat the call: the
operation happens once.",
        sources: &[
            "standard/config.rs",
            "standard/process.rs",
            "standard/groups.rs",
            "standard/segments.rs",
            "standard/transfers.rs",
            "standard/lists.rs",
            "standard/notifications.rs",
            "standard/queues.rs",
            "standard/atomics.rs",
            "standard/passive.rs",
            "standard/collectives.rs",
            "standard/limits.rs",
            "standard",
        ],
        pieces: &["purge.h"],
        profiling: Profiling::InPgaspi,
    },
    Header {
        name: "GASPI_Ext.h",
        guard: "GPI2_EXT_H",
        includes: Some("GASPI.h"),
        about: "GPI-2's additions to GASPI.",
        sources: &["ext/process.rs", "ext/segments.rs", "ext"],
        pieces: &[],
        profiling: Profiling::InPgaspi,
    },
    Header {
        name: "GASPI_Threads.h",
        guard: "_GPI2_THREADS_H_",
        includes: Some("GASPI.h"),
        about: "GPI-2's thread helpers. New programs should use POSIX threads or OpenMP.",
        sources: &["threads.rs"],
        pieces: &[],
        profiling: Profiling::InPgaspi,
    },
    Header {
        name: "GPI2_VERSION.h",
        guard: "_GPI2_VERSION_H_",
        includes: None,
        about: "Version macros.",
        sources: &["version.rs"],
        pieces: &["version.h"],
        profiling: Profiling::InPgaspi,
    },
    Header {
        name: "GASPI_Rs.h",
        guard: "GASPI_RS_H",
        includes: Some("GASPI.h"),
        about: "What gaspi-rs adds to GASPI. The rules at the top of GASPI.h hold here too.",
        sources: &["rs"],
        pieces: &[],
        profiling: Profiling::InSameHeader,
    },
    Header {
        name: "GASPI_Lowlevel.h",
        guard: "GASPI_LOWLEVEL_H",
        includes: Some("GASPI.h"),
        about: "Completion of single requests. The rules at the top of GASPI.h hold here too.",
        sources: &["lowlevel"],
        pieces: &[],
        profiling: Profiling::InSameHeader,
    },
];
