//! From values to positions, and where the ticks go.

/// About as many labels as fit on the shortest axis.
const TICKS: f64 = 5.0;

#[derive(Clone, Debug)]
pub struct Axis {
    pub(super) label: String,
    logarithmic: bool,
    named_ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From zero to a round number.
    pub fn linear(label: &str) -> Self {
        Self { label: label.to_owned(), logarithmic: false, named_ticks: Vec::new() }
    }

    /// Values that are not above zero are left out.
    pub fn logarithmic(label: &str) -> Self {
        Self { logarithmic: true, ..Self::linear(label) }
    }

    /// Puts these ticks in the place of round numbers. The axis spans them, and any value beyond.
    pub fn ticks(self, ticks: impl IntoIterator<Item = (f64, impl Into<String>)>) -> Self {
        Self { named_ticks: ticks.into_iter().map(|(value, name)| (value, name.into())).collect(), ..self }
    }

    pub(super) fn shows(&self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || !self.logarithmic)
    }

    /// Lays the axis between two positions, so that it holds all of `values`.
    pub(super) fn fit(&self, values: impl Iterator<Item = f64>, from: f64, to: f64) -> Scale {
        let values = values.chain(self.named_ticks.iter().map(|tick| tick.0)).filter(|value| self.shows(*value));
        let (least, most) = values.fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(it), most.max(it)));
        let (least, most) = if least > most { (1.0, 1.0) } else { (least, most) };
        let (low, high, ticks) = if self.named_ticks.is_empty() || least == most {
            let ticks =
                if self.logarithmic { decades(least, most) } else { round_steps(least.min(0.0), most.max(0.0)) };
            (ticks[0], ticks[ticks.len() - 1], ticks.iter().map(|&tick| (tick, figure(tick))).collect())
        } else {
            (least, most, self.named_ticks.clone())
        };
        Scale { logarithmic: self.logarithmic, low, high, from, to, ticks }
    }
}

pub(super) struct Scale {
    logarithmic: bool,
    low: f64,
    high: f64,
    pub from: f64,
    pub to: f64,
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    /// From zero to exactly `high`.
    pub fn up_to(high: f64, from: f64, to: f64) -> Self {
        let high = if high.is_finite() && high > 0.0 { high } else { 1.0 };
        let step = round_step(high / TICKS / 2.0);
        let ticks = (0..).map(|index| f64::from(index) * step).take_while(|tick| *tick <= high);
        Self { logarithmic: false, low: 0.0, high, from, to, ticks: ticks.map(|tick| (tick, figure(tick))).collect() }
    }

    /// A value beyond either end is at that end.
    pub fn position(&self, value: f64) -> f64 {
        let warp = |value: f64| if self.logarithmic { value.ln() } else { value };
        let share = (warp(value) - warp(self.low)) / (warp(self.high) - warp(self.low));
        self.from + (self.to - self.from) * if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) }
    }
}

/// The least of 1, 2 and 5 times a power of ten that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10_f64.powf(rough.max(1e-12).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|step| *step >= rough).unwrap_or(10.0 * power)
}

fn round_steps(least: f64, most: f64) -> Vec<f64> {
    let step = round_step(if most > least { most / TICKS - least / TICKS } else { 1.0 });
    let first = (least / step).floor() as i32;
    (first..=((most / step).ceil() as i32).max(first + 1)).map(|index| f64::from(index) * step).collect()
}

fn decades(least: f64, most: f64) -> Vec<f64> {
    let first = least.log10().floor() as i32;
    (first..=(most.log10().ceil() as i32).max(first + 1)).map(|power| 10_f64.powi(power)).collect()
}

/// A number for people: three significant digits or all of its whole part, and commas between thousands.
pub fn figure(value: f64) -> String {
    if !value.is_finite() {
        return "-".to_owned();
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{:.decimals$}", value.abs());
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    let fraction = fraction.trim_end_matches('0');
    let (sign, point) = (if value < 0.0 { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
    format!("{sign}{}{point}{fraction}", groups.join(","))
}
