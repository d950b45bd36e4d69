//! A benchmark's figures: printed as they are measured, and kept for the tables and the chart.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One measurement, or one for each round. The median is what counts.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub(super) struct Spread {
    pub(super) median: f64,
    pub(super) least: f64,
    pub(super) most: f64,
}

impl From<f64> for Spread {
    fn from(value: f64) -> Self {
        Self { median: value, least: value, most: value }
    }
}

impl From<Vec<f64>> for Spread {
    fn from(mut rounds: Vec<f64>) -> Self {
        rounds.sort_by(f64::total_cmp);
        let last = rounds.len() - 1;
        Self { median: rounds[last / 2].midpoint(rounds[rounds.len() / 2]), least: rounds[0], most: rounds[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(number);
        formatter.pad(&if least == most { median } else { format!("{median} ({least}–{most})") })
    }
}

/// Three digits, and no more than two after the point.
pub(super) fn number(value: f64) -> String {
    match value.abs() {
        10_000.0.. => format!("{}k", number(value / 1000.0)),
        size if size >= 100.0 || size.fract() == 0.0 => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct Figure {
    pub(super) name: String,
    pub(super) unit: String,
    pub(super) ours: Spread,
    /// The same figure of peers and baselines, by their names.
    pub(super) others: Vec<(String, Spread)>,
    pub(super) target: Option<Target>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Target {
    limit: String,
    met: bool,
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.limit, if self.met { "met" } else { "MISSED" })
    }
}

/// Each method takes an `f64`, or a `Vec` with one for each round, of which it gives the median, least and most.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Report {
    pub(super) figures: Vec<Figure>,
    pub(super) notes: Vec<String>,
}

impl Report {
    pub(super) fn figure(&mut self, name: &str, value: impl Into<Spread>, unit: &str) {
        self.add(name, value.into(), unit, None);
    }

    pub(super) fn at_most(&mut self, name: &str, value: impl Into<Spread>, unit: &str, limit: f64) {
        let value = value.into();
        let target = Target { limit: format!("at most {}", number(limit)), met: value.median <= limit };
        self.add(name, value, unit, Some(target));
    }

    pub(super) fn at_least(&mut self, name: &str, value: impl Into<Spread>, unit: &str, limit: f64) {
        let value = value.into();
        let target = Target { limit: format!("at least {}", number(limit)), met: value.median >= limit };
        self.add(name, value, unit, Some(target));
    }

    /// What a peer or a baseline reached in our figure `name`, which comes first. The chart shows those with a unit.
    pub(super) fn beside(&mut self, name: &str, other: &str, value: impl Into<Spread>) {
        let figure = self.figures.iter_mut().rfind(|figure| figure.name == name).expect("our figure comes first");
        let value = value.into();
        println!("{:<60} {value:>22} {}", format!("{name}: {other}"), figure.unit);
        figure.others.push((other.into(), value));
    }

    /// A line to go with the figures, such as why a peer has none.
    pub(super) fn note(&mut self, text: String) {
        println!("{text}");
        self.notes.push(text);
    }

    pub(super) fn missed(&self) -> impl Iterator<Item = String> {
        let missed = self.figures.iter().filter(|figure| figure.target.as_ref().is_some_and(|target| !target.met));
        missed.map(|figure| figure.name.clone())
    }

    fn add(&mut self, name: &str, ours: Spread, unit: &str, target: Option<Target>) {
        println!("{name:<60} {ours:>22} {unit:<10} {}", target.as_ref().map(Target::to_string).unwrap_or_default());
        self.figures.push(Figure { name: name.into(), unit: unit.into(), ours, others: Vec::new(), target });
    }
}

#[cfg(test)]
mod tests {
    use super::{Report, Spread};

    #[test]
    fn rounds_show_as_median_least_and_most() {
        for (rounds, text) in [
            (vec![7.0], "7"),
            (vec![0.126], "0.13"),
            (vec![3.5, 1.25, 12.34], "3.50 (1.25–12.3)"),
            (vec![400.0, 100.0, 200.0, 300.4], "250 (100–400)"),
            (vec![9999.0, 48_260.0, 123_456.0], "48.3k (9999–123k)"),
        ] {
            assert_eq!(Spread::from(rounds).to_string(), text);
        }
    }

    #[test]
    fn the_median_meets_or_misses_a_target() {
        let mut report = Report::default();
        report.at_most("short", vec![1.0, 2.0, 9.0], "s", 2.0);
        report.at_most("long", vec![1.0, 3.0, 3.0], "s", 2.0);
        report.at_least("fast", vec![1.0, 2.0, 2.0], "/s", 2.0);
        report.at_least("slow", vec![1.0, 1.0, 9.0], "/s", 2.0);
        report.beside("short", "a peer", 9.0);
        assert_eq!(Vec::from_iter(report.missed()), ["long", "slow"]);
    }
}
