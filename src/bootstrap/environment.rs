//! Reading the variables that launchers set.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::{ensure, error};
use crate::{Rank, Result};

/// The variables in which launchers state the size of the job, in order of precedence.
const SIZES: [&str; 6] = [
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MPIRUN_NPROCS",
    "JSM_NAMESPACE_SIZE",
    "SLURM_STEP_NUM_TASKS",
];
/// The rank variables of launchers that may state no size. A rank above 0 cannot be alone.
const RANKS: [&str; 4] = ["PMI_RANK", "PALS_RANKID", "ALPS_APP_PE", "MP_CHILD"];

/// An empty variable counts as unset.
pub fn text(name: &str) -> Option<String> {
    let text = std::env::var_os(name).filter(|text| !text.is_empty())?;
    Some(text.to_string_lossy().into_owned())
}

pub fn required(name: &str) -> Result<String> {
    text(name).ok_or_else(|| error!(Environment, "the launcher did not set {name}"))
}

pub fn number<T: FromStr + PartialOrd + Display>(
    name: &str,
    range: RangeInclusive<T>,
) -> Result<T> {
    let text = required(name)?;
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let (low, high) = range.into_inner();
        error!(Environment, "{name} is {text:?}; expected a whole number from {low} to {high}")
    })
}

/// The rank and the size of the job, from two variables.
pub fn rank_and_size(rank: &str, size: &str) -> Result<(Rank, Rank)> {
    let size = number(size, 1..=Rank::MAX)?;
    Ok((number(rank, 0..=size - 1)?, size))
}

/// Checks the rank and the size that a launcher gave as numbers.
pub fn checked_place(launcher: &str, rank: i64, size: i64) -> Result<(Rank, Rank)> {
    ensure!(
        (0..size).contains(&rank) && size <= Rank::MAX.into(),
        Environment,
        "{launcher} makes this rank {rank} of {size}; a job has 1 to {} ranks",
        Rank::MAX
    );
    Ok((rank as Rank, size as Rank))
}

/// A variable by which a launcher says how large the job is at least, and that size.
/// Of several, it is the one with the least `depth`.
pub fn stated_size(depth: impl Fn(&str) -> usize) -> Option<(&'static str, u64)> {
    let value = |name: &'static str| Some((name, text(name)?.trim().parse::<u64>().ok()?));
    let from_rank = |name| value(name).map(|(name, rank)| (name, rank.saturating_add(1)));
    let size = SIZES.into_iter().filter_map(value).min_by_key(|(name, _)| depth(name));
    size.or_else(|| RANKS.into_iter().filter_map(from_rank).find(|(_, size)| *size > 1))
}
