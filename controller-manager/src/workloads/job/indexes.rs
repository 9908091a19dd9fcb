//! Sets of completion indexes, written as in `0-3,7`.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The first and last of each run, in order. Runs neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Indexes(Vec<(i64, i64)>);

impl Indexes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> i64 {
        self.0.iter().map(|(first, last)| last - first + 1).sum()
    }

    pub fn contains(&self, index: i64) -> bool {
        self.end_of_run(index).is_some()
    }

    /// The last index of the run that holds this one.
    pub fn end_of_run(&self, index: i64) -> Option<i64> {
        let (first, last) = self.0.get(self.0.partition_point(|(_, last)| *last < index))?;
        (*first <= index).then_some(*last)
    }

    pub fn insert(&mut self, index: i64) {
        self.insert_run(index, index);
    }

    fn insert_run(&mut self, first: i64, last: i64) {
        let touching = self.0.partition_point(|run| run.1 + 1 < first)..self.0.partition_point(|run| run.0 <= last + 1);
        let merged =
            self.0[touching.clone()].iter().fold((first, last), |all, run| (all.0.min(run.0), all.1.max(run.1)));
        self.0.splice(touching, [merged]);
    }

    /// Drops the indexes from `end` on.
    pub fn truncate(&mut self, end: i64) {
        self.0.retain(|(first, _)| *first < end);
        self.0.last_mut().into_iter().for_each(|(_, last)| *last = (*last).min(end - 1));
    }

    pub fn count_among(&self, others: &Self) -> i64 {
        let within = |&(first, last): &(i64, i64)| {
            let runs = self.0[self.0.partition_point(|run| run.1 < first)..].iter().take_while(|run| run.0 <= last);
            runs.map(|run| run.1.min(last) - run.0.max(first) + 1).sum::<i64>()
        };
        others.0.iter().map(within).sum()
    }

    /// Whatever is not an index or a range of them is skipped.
    fn parse(text: &str) -> Self {
        let mut indexes = Self::default();
        for item in text.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>())
                && first <= last
            {
                indexes.insert_run(first.into(), last.into());
            }
        }
        indexes
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, (first, last)) in self.0.iter().enumerate() {
            let comma = if number == 0 { "" } else { "," };
            match last - first {
                0 => write!(f, "{comma}{first}"),
                1 => write!(f, "{comma}{first},{last}"),
                _ => write!(f, "{comma}{first}-{last}"),
            }?;
        }
        Ok(())
    }
}

impl Serialize for Indexes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Indexes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(|text| Self::parse(&text))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn runs_of_three_or_more_are_written_as_ranges() {
        assert_eq!(Indexes::parse("9,0-1,x,3,5,4,8-7").to_string(), "0,1,3-5,9");
    }

    #[test]
    fn it_agrees_with_a_plain_set() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [(mut some, mut plain), (others, plain_others)] = [(); 2].map(|()| {
                let picks: Vec<i64> = (0..random.u8(..30)).map(|_| random.i64(0..30)).collect();
                let mut indexes = Indexes::default();
                picks.iter().for_each(|index| indexes.insert(*index));
                (indexes, BTreeSet::from_iter(picks))
            });
            let end = random.i64(0..35);
            some.truncate(end);
            plain.retain(|index| *index < end);
            assert!((0..30).all(|index| some.contains(index) == plain.contains(&index)), "seed {seed}");
            assert_eq!(some.count(), plain.len() as i64, "seed {seed}");
            assert_eq!(some.count_among(&others), plain.intersection(&plain_others).count() as i64, "seed {seed}");
            assert_eq!(Indexes::parse(&some.to_string()), some, "seed {seed}");
        }
    }
}
