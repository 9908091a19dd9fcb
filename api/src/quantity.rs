//! Resource amounts such as `100m` and `1.5Gi`, held exactly.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const NANOS: i128 = 1_000_000_000;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("quantities must be a number and an optional suffix, such as 250m, 2, 1e3 or 64Mi")]
    Syntax,
    #[error("quantities must be smaller than 1e27, and have at most 36 significant digits")]
    Range,
}

/// The notation in which an amount was written, and in which it is printed again.
#[derive(Clone, Copy, Debug, Default)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

/// Compares by amount. Prints in canonical form: no fraction, and the largest suffix that allows that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

impl Quantity {
    pub fn from_nanos(nanos: i128) -> Self {
        Self { nanos, notation: Notation::Decimal }
    }

    pub fn from_millis(millis: i64) -> Self {
        Self::from_nanos(i128::from(millis) * 1_000_000)
    }

    /// Prints with a binary suffix.
    pub fn from_bytes(bytes: i64) -> Self {
        Self { nanos: i128::from(bytes) * NANOS, notation: Notation::Binary }
    }

    /// The amount in thousandths, rounded away from zero; it saturates.
    pub fn millis(self) -> i64 {
        self.in_units_of(1_000_000)
    }

    /// The amount rounded away from zero; it saturates.
    pub fn units(self) -> i64 {
        self.in_units_of(NANOS)
    }

    pub fn is_whole(self) -> bool {
        self.nanos % NANOS == 0
    }

    /// Rounded away from zero to a thousandth, as amounts in resource lists are when they are stored.
    pub fn round_to_millis(self) -> Self {
        Self { nanos: divide_away_from_zero(self.nanos, 1_000_000).saturating_mul(1_000_000), ..self }
    }

    /// The sum, in the notation of the first amount that is not zero.
    pub fn saturating_add(self, other: Self) -> Self {
        let notation = if self.nanos == 0 { other.notation } else { self.notation };
        Self { nanos: self.nanos.saturating_add(other.nanos), notation }
    }

    fn in_units_of(self, nanos: i128) -> i64 {
        divide_away_from_zero(self.nanos, nanos).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }
}

fn divide_away_from_zero(amount: i128, by: i128) -> i128 {
    amount / by + (amount % by).signum()
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return Err(QuantityError::Syntax);
        }
        let (notation, power_of_ten, factor) = parse_suffix(suffix)?;

        let fraction = fraction.trim_end_matches('0');
        let digits = whole.bytes().chain(fraction.bytes()).try_fold(0_i128, |sum, digit| {
            Some(sum * 10 + i128::from(digit - b'0')).filter(|sum| *sum < 10_i128.pow(36))
        });
        let digits = digits.ok_or(QuantityError::Range)?;
        let shift = power_of_ten + 9 - fraction.len() as i64;
        let scale = u32::try_from(shift.abs()).ok().and_then(|power| 10_i128.checked_pow(power));
        let amount = digits.checked_mul(factor).ok_or(QuantityError::Range)?;
        let nanos = match scale {
            Some(scale) if shift >= 0 => amount.checked_mul(scale),
            Some(scale) => Some(divide_away_from_zero(amount, scale)),
            None => (shift < 0 || amount == 0).then_some(amount.signum()),
        };
        let nanos = match notation {
            // Upstream caps amounts with a binary suffix, and only those.
            Notation::Binary => nanos.unwrap_or(i128::MAX).min(i128::from(i64::MAX) * NANOS),
            _ => nanos.filter(|nanos| *nanos < 10_i128.pow(36)).ok_or(QuantityError::Range)?,
        };
        Ok(Self { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
    }
}

/// The notation, the power of ten and the binary factor that a suffix stands for.
fn parse_suffix(suffix: &str) -> Result<(Notation, i64, i128), QuantityError> {
    if let Some(index) = DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
        return Ok((Notation::Decimal, index as i64 * 3 - 9, 1));
    }
    if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
        return Ok((Notation::Binary, 0, 1 << (10 * index)));
    }
    let exponent = suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse::<i32>().ok());
    Ok((Notation::Exponent, exponent.ok_or(QuantityError::Syntax)?.into(), 1))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Divides by `base` as often as that is exact, `most` times at most.
        fn reduce(mut amount: i128, base: i128, most: usize) -> (i128, usize) {
            let mut steps = 0;
            while steps < most && amount % base == 0 {
                (amount, steps) = (amount / base, steps + 1);
            }
            (amount, steps)
        }
        match self.notation {
            _ if self.nanos == 0 => f.write_str("0"),
            Notation::Binary if self.is_whole() && self.nanos.unsigned_abs() >= 1024 * NANOS.unsigned_abs() => {
                let (amount, steps) = reduce(self.nanos / NANOS, 1024, BINARY_SUFFIXES.len() - 1);
                write!(f, "{amount}{}", BINARY_SUFFIXES[steps])
            }
            Notation::Exponent => match reduce(self.nanos, 1000, usize::MAX) {
                (amount, 3) => write!(f, "{amount}"),
                (amount, steps) => write!(f, "{amount}e{}", steps as i64 * 3 - 9),
            },
            Notation::Binary | Notation::Decimal => {
                let (amount, steps) = reduce(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(f, "{amount}{}", DECIMAL_SUFFIXES[steps])
            }
        }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// From a string, or from a number as manifests often have it.
impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parsed = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.trim().parse(),
            other => other.to_string().parse(),
        };
        parsed.map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn amounts_print_in_canonical_form() {
        for (text, want) in [
            ("0.5", "500m"),
            ("1.5Gi", "1536Mi"),
            ("1024Mi", "1Gi"),
            ("1000m", "1"),
            ("2000", "2k"),
            ("+.25k", "250"),
            ("-1.", "-1"),
            ("0Gi", "0"),
            ("0.5Ki", "512"),
            ("1.0001Ki", "1024102400u"),
            ("1e3", "1e3"),
            ("12E4", "120e3"),
            ("1e-2", "10e-3"),
            ("1E", "1E"),
            ("1e-999", "1e-9"),
            ("9Ei", "9223372036854775807"),
        ] {
            assert_eq!(quantity(text).to_string(), want, "{text}");
        }
    }

    #[test]
    fn nonsense_is_refused_rather_than_read_as_zero() {
        for text in ["", "zzz", ".", "1.2.3", "1K", "1 Gi", "1Gib", "--1", "1e", "1e99", "1e99999999999"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn conversions_round_up_and_saturate() {
        assert_eq!((quantity("1001u").millis(), quantity("100m").units()), (2, 1));
        assert_eq!(quantity("8Ei").millis(), i64::MAX);
    }

    #[test]
    fn printing_keeps_the_amount() {
        const PIECES: [&str; 14] = ["0", "1", "9", "24", "000", "999999999", ".", "-", "e", "E", "m", "Ki", "Ei", "n"];
        let mut parsed = 0;
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(1..7)).map(|_| PIECES[random.usize(..PIECES.len())]).collect();
            let Ok(amount) = text.parse::<Quantity>() else { continue };
            parsed += 1;
            assert_eq!(amount.to_string().parse(), Ok(amount), "seed {seed}: {text:?}");
        }
        assert!(parsed > 2000, "only {parsed} inputs were valid");
    }
}
