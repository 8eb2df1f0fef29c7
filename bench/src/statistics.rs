//! Medians and spreads over rounds.

/// A median, between the lower and upper quartile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Spread {
    /// There must be at least one value.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let quantile = |fraction: f64| {
            let place = fraction * (values.len() - 1) as f64;
            let (below, above) = (values[place.floor() as usize], values[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        Self { low: quantile(0.25), median: quantile(0.5), high: quantile(0.75) }
    }

    /// Compares two contenders round by round, so that what changes between rounds cancels out.
    pub fn by_round(a: &[f64], b: &[f64], compare: fn(f64, f64) -> f64) -> Self {
        Self::of(a.iter().zip(b).map(|(a, b)| compare(*a, *b)))
    }

    pub fn ratio(a: &[f64], b: &[f64]) -> Self {
        Self::by_round(a, b, |a, b| a / b)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_ignore_an_outlier() {
        let spread = Spread::of([4.0, 1000.0, 1.0, 3.0, 2.0]);
        assert_eq!(spread, Spread { low: 2.0, median: 3.0, high: 4.0 });
        assert_eq!(Spread::of([1.0, 2.0]).median, 1.5);
    }

    #[test]
    fn slow_rounds_cancel_out_of_a_ratio() {
        let ratio = Spread::ratio(&[2.0, 20.0, 4.0], &[1.0, 10.0, 2.0]);
        assert_eq!(ratio, Spread { low: 2.0, median: 2.0, high: 2.0 });
    }
}
