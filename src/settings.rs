//! The `GASPI_RS_*` environment variables, each declared once with its type, default and help.

use std::marker::PhantomData;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use crate::error::error;
use crate::{Result, log};

/// Declares the settings and the list of all of them.
macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty = $default:literal;)+) => {
        $(
            $(#[doc = $help])+
            pub static $name: Setting<$type> = Setting {
                name: concat!("GASPI_RS_", stringify!($name)),
                default: $default,
                help: concat!($($help),+),
                value: PhantomData,
            };
        )+
        /// Every setting, for checking and printing.
        pub static ALL: &[&dyn Described] = &[$(&$name),+];
    };
}

/// Declares an enum whose variants are the words that a setting accepts.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),+ }

        impl Value for $name {
            const EXPECTED: &str = concat!("one of:", $(" ", $word),+);
            fn parse(text: &str) -> Option<Self> {
                match text { $($word => Some(Self::$variant),)+ _ => None }
            }
        }
    };
}

choice! {
    /// How ranks of one node reach each other.
    Transport { Auto = "auto", Fabric = "fabric" }
}

choice! {
    /// How a notification is kept behind the large writes before it.
    FabricOrdering { Auto = "auto", Send = "send", Data = "data", Complete = "complete" }
}

choice! {
    /// One of libfabric's `FI_MR_*` rules.
    MemoryMode {
        Local = "local",
        VirtualAddress = "virt_addr",
        Allocated = "allocated",
        ProviderKey = "prov_key",
        Endpoint = "endpoint",
    }
}

settings! {
    /// How ranks of one node talk: auto is shared memory, fabric is libfabric even there.
    TRANSPORT: Transport = "auto";
    /// Whether to reach a peer's bound memory with process_vm_writev. With 0, or where the system
    /// refuses the call, the owner's service thread copies.
    PROCESS_VM: bool = "1";

    /// The secret that ranks started from GPI-2's variables alone use to recognise each other.
    SECRET: Option<String> = "";
    /// The libpmix to use under a PMIx launcher. Unset, it is the launcher's own or the system's.
    PMIX_LIBRARY: Option<PathBuf> = "";

    /// Seconds of silence after which a rank on another node counts as dead.
    LINK_TIMEOUT: Duration = "10";
    /// Seconds that gaspi_run waits for the next host to answer before it gives up the start.
    HOST_TIMEOUT: Duration = "10";

    /// The libfabric to load. Unset, it is the system's libfabric.so.1.
    LIBFABRIC: Option<PathBuf> = "";
    /// The RDMA cards to use, by name or number, with commas. Unset, each rank takes the fastest
    /// ones near it.
    FABRIC_DEVICES: Vec<Option<String>> = "";
    /// With complete, a notification waits until the writes before it are delivered, whatever order
    /// the provider keeps, and TCP takes the path of RDMA cards. send and data mean auto.
    FABRIC_ORDERING: FabricOrdering = "auto";
    /// Memory registration rules to follow although the provider does not demand them, for tests:
    /// any of local, virt_addr, allocated, prov_key and endpoint, with commas.
    FABRIC_MR_MODE: Vec<MemoryMode> = "";
    /// Whether the progress thread sleeps on the provider's wait descriptor. With 0, or where the
    /// provider has none, it polls on a timer.
    FABRIC_WAIT_FD: bool = "1";

    /// The UDP port on which gaspi_printf looks for a gaspi_logger on each host.
    LOGGER_PORT: NonZeroU16 = "17825";

    /// Looks for mistakes that give no error code, such as a source that changes before its wait. It
    /// makes calls much slower.
    CHECK: bool = "0";
    /// Turns the statistics counters on and prints the job's profile at the end.
    STATS: bool = "0";
    /// A folder that gets a timeline for Perfetto.
    TRACE: Option<PathBuf> = "";
}

/// An environment variable that holds a `T`.
pub struct Setting<T> {
    name: &'static str,
    default: &'static str,
    help: &'static str,
    value: PhantomData<fn() -> T>,
}

impl<T: Value> Setting<T> {
    /// Reads the variable. Unset or empty means the default.
    pub fn get(&self) -> Result<T> {
        let text = self.text();
        T::parse(&text).ok_or_else(|| {
            error!(Environment, "{} is {text:?}; expected {}", self.name, T::EXPECTED)
        })
    }
}

/// A setting of any type.
pub trait Described: Sync {
    fn name(&self) -> &'static str;
    fn default(&self) -> &'static str;
    fn help(&self) -> &'static str;
    fn check(&self) -> Result<()>;

    /// The value as the user wrote it, or the default.
    fn text(&self) -> String {
        match std::env::var_os(self.name()) {
            Some(text) if !text.is_empty() => text.to_string_lossy().into_owned(),
            _ => self.default().to_owned(),
        }
    }
}

impl<T: Value> Described for Setting<T> {
    fn name(&self) -> &'static str {
        self.name
    }
    fn default(&self) -> &'static str {
        self.default
    }
    fn help(&self) -> &'static str {
        self.help.trim_start()
    }
    fn check(&self) -> Result<()> {
        self.get().map(drop)
    }
}

/// Refuses the first setting that has a bad value.
pub fn check_all() -> Result<()> {
    ALL.iter().try_for_each(|setting| setting.check())
}

/// Variables with the settings' prefix that other parts of the product read.
const OTHER_VARIABLES: [&str; 3] = ["GASPI_RS_PREFIX", "GASPI_RS_TICKET", "GASPI_RS_TOOLS"];

/// Prints a line for each `GASPI_RS_*` variable that means nothing.
pub fn warn_of_unknown() {
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if let Some(nearest) = correction(&name) {
            log::line(format_args!(
                "{name} is not a setting, and is ignored; did you mean {nearest}?"
            ));
        }
    }
}

/// The nearest real name, if `name` has the settings' prefix and is unknown.
fn correction(name: &str) -> Option<&'static str> {
    let upper = name.to_ascii_uppercase();
    let settings = || ALL.iter().map(|setting| setting.name());
    let is_known = settings().chain(OTHER_VARIABLES).any(|known| known == name);
    if is_known || !upper.starts_with("GASPI_RS_") || name.starts_with("GASPI_RS_TEST_") {
        return None;
    }
    let suffix = |name: &str| name["GASPI_RS_".len()..].to_owned();
    let likeness = |known: &str| strsim::jaro_winkler(&suffix(&upper), &suffix(known));
    settings().chain(["GASPI_RS_PREFIX"]).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// A type that a setting can have.
pub trait Value: Sized {
    const EXPECTED: &str;
    fn parse(text: &str) -> Option<Self>;
}

impl Value for bool {
    const EXPECTED: &str = "0 or 1";
    fn parse(text: &str) -> Option<Self> {
        ["0", "1"].contains(&text).then(|| text == "1")
    }
}

impl Value for NonZeroU16 {
    const EXPECTED: &str = "a number from 1 to 65535";
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Value for Duration {
    const EXPECTED: &str = "a number of seconds above 0";
    fn parse(text: &str) -> Option<Self> {
        Duration::try_from_secs_f64(text.parse().ok()?).ok().filter(|time| !time.is_zero())
    }
}

impl<T: From<String>> Value for Option<T> {
    const EXPECTED: &str = "text";
    fn parse(text: &str) -> Option<Self> {
        Some((!text.is_empty()).then(|| text.to_owned().into()))
    }
}

/// A list with commas.
impl<T: Value> Value for Vec<T> {
    const EXPECTED: &str = T::EXPECTED;
    fn parse(text: &str) -> Option<Self> {
        text.split_terminator(',').map(T::parse).collect()
    }
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    for setting in ALL {
        let default = match setting.default() {
            "" => " ".to_owned(),
            default => format!(" `{default}` "),
        };
        let row = format!("| `{}` |{default}|", setting.name());
        assert!(include_str!("../docs/settings.md").contains(&row), "{row}");
    }
}

#[test]
fn a_misspelt_variable_gets_the_nearest_name() {
    assert_eq!(correction("GASPI_RS_STATISTICS"), Some("GASPI_RS_STATS"));
    assert_eq!(correction("GASPI_RS_LINKTIMEOUT"), Some("GASPI_RS_LINK_TIMEOUT"));
    assert_eq!(correction("GASPI_RS_trace"), Some("GASPI_RS_TRACE"));
    for name in ["GASPI_RS_STATS", "GASPI_RS_TICKET", "GASPI_RS_TEST_JULIA", "GASPI_RANK"] {
        assert_eq!(correction(name), None);
    }
}
