//! Numbers as people read them.

/// Three significant digits, or all of them before the point.
pub fn number(value: f64) -> String {
    let decimals = [9.995, 99.95].iter().filter(|limit| value.abs() < **limit).count();
    format!("{value:.decimals$}")
}

/// Without the zeros that only claim precision, for targets and axes.
pub fn round_number(value: f64) -> String {
    let text = number(value);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
}

/// The value in the unit that suits it, and that unit.
pub fn time_unit(seconds: f64) -> (f64, &'static str) {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let fitting = units.into_iter().find(|(unit, _)| seconds.abs() >= unit * 0.9995);
    let (unit, name) = fitting.unwrap_or((1e-9, "ns"));
    (seconds / unit, name)
}

pub fn time(seconds: f64) -> String {
    let (value, unit) = time_unit(seconds);
    format!("{} {unit}", number(value))
}

/// For powers of two.
pub fn bytes(size: usize) -> String {
    match size {
        ..0x400 => format!("{size} B"),
        0x400..0x10_0000 => format!("{} KiB", size >> 10),
        _ => format!("{} MiB", size >> 20),
    }
}
