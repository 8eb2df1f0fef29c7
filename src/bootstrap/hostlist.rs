//! Slurm's short forms for lists of nodes and of task counts.

use crate::Rank;

/// The longest host name that DNS allows.
pub const NAME_MAX: usize = 253;
/// A job cannot use more nodes than it has ranks.
const LENGTH_MAX: usize = Rank::MAX as usize;

/// Expands a list such as `login,rack[1-2]n[08-10,15]`.
pub fn names(list: &str) -> Option<Vec<String>> {
    let mut in_brackets = false;
    let ends_pattern = |letter| {
        in_brackets = letter == '[' || (in_brackets && letter != ']');
        letter == ',' && !in_brackets
    };
    concatenate(list.split(ends_pattern).map(expand_pattern))
}

/// Expands counts such as `4(x2),3`.
pub fn counts(list: &str) -> Option<Vec<usize>> {
    concatenate(list.split(',').map(|item| {
        let repeated = item.strip_suffix(')').and_then(|item| item.split_once("(x"));
        let (count, times) = repeated.unwrap_or((item, "1"));
        Some(vec![count.parse::<Rank>().ok()?.into(); times.parse::<Rank>().ok()?.into()])
    }))
}

/// Builds no name before it knows that their number and length are within the limits.
fn expand_pattern(mut pattern: &str) -> Option<Vec<String>> {
    let (mut parts, mut count, mut longest) = (Vec::new(), 1, 0);
    while let Some((text, rest)) = pattern.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let numbers = concatenate(ranges.split(',').map(expand_range))?;
        count *= numbers.len();
        longest += text.len() + numbers.iter().map(String::len).max()?;
        if count > LENGTH_MAX || longest > NAME_MAX || text.contains(']') {
            return None;
        }
        parts.push((text, numbers));
        pattern = rest;
    }
    longest += pattern.len();
    let name = |index: usize| {
        let (mut name, mut stride) = (String::with_capacity(longest), count);
        for (text, numbers) in &parts {
            stride /= numbers.len();
            name.extend([*text, numbers[index / stride % numbers.len()].as_str()]);
        }
        name + pattern
    };
    let fits = (1..=NAME_MAX).contains(&longest) && !pattern.contains(']');
    fits.then(|| (0..count).map(name).collect())
}

/// The digits of the first number set the width of all.
fn expand_range(range: &str) -> Option<Vec<String>> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let (width, first, last) = (first.len(), first.parse::<u64>().ok()?, last.parse::<u64>().ok()?);
    let fits = last.checked_sub(first)? < LENGTH_MAX as u64 && width <= 20;
    fits.then(|| (first..=last).map(|number| format!("{number:0width$}")).collect())
}

fn concatenate<T>(mut parts: impl Iterator<Item = Option<Vec<T>>>) -> Option<Vec<T>> {
    parts.try_fold(Vec::new(), |mut all, part| {
        all.extend(part?);
        (all.len() <= LENGTH_MAX).then_some(all)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn expands_names() {
        assert_eq!(names("a,n[08-10,15],b").unwrap(), ["a", "n08", "n09", "n10", "n15", "b"]);
        assert_eq!(names("r[1-2]n[9-10]x").unwrap(), ["r1n9x", "r1n10x", "r2n9x", "r2n10x"]);
        for bad in ["", "a,", "n[1", "n1]", "n[]", "n[2-1]", "n[a]", "n[0-999][0-999]"] {
            assert_eq!(names(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_short_list_cannot_fill_the_memory() {
        let padded = |length| format!("{}[9-10]x", "n".repeat(length));
        assert_eq!(names(&padded(NAME_MAX - 3)).unwrap()[1].len(), NAME_MAX);
        assert_eq!(names(&padded(NAME_MAX - 2)), None);
        assert_eq!(names(&format!("[1-65535]{}", "n".repeat(4000))), None);
        assert_eq!(names(&format!("[1-65535]{}", "[1]".repeat(4000))), None);
    }

    #[test]
    fn expands_counts() {
        assert_eq!(counts("4(x2),3").unwrap(), [4, 4, 3]);
        for bad in ["", "4(x", "4(2)", "x", "1(x65535),1"] {
            assert_eq!(counts(bad), None, "{bad}");
        }
    }

    proptest! {
        #[test]
        fn counts_come_back(runs in prop::collection::vec((any::<Rank>(), 1..9usize), 1..6)) {
            let items: Vec<_> = runs.iter().map(|(count, times)| format!("{count}(x{times})")).collect();
            let all = runs.iter().flat_map(|&(count, times)| vec![count.into(); times]).collect();
            prop_assert_eq!(counts(&items.join(",")), Some(all));
        }

        #[test]
        fn names_keep_no_list_syntax(list in "[-n019,\\[\\]]{0,12}") {
            for name in names(&list).unwrap_or_default() {
                prop_assert!(!name.is_empty() && !name.contains(['[', ']', ',']));
            }
        }
    }
}
