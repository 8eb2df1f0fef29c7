//! How much memory the host has, and how much this process uses.

pub fn physical_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

pub fn resident_bytes() -> Option<u64> {
    status_bytes("VmRSS:")
}

pub fn peak_resident_bytes() -> Option<u64> {
    status_bytes("VmHWM:")
}

fn status_bytes(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}
