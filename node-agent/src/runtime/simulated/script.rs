//! The annotations that tell a simulated pod what to do.

use std::str::FromStr;
use std::time::Duration;

use jiff::SignedDuration;
use kelpie_api::{Labels, Name, Quantity};

use crate::pod::spec::PodSpec;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Script {
    /// The code with which the ordinary containers exit, and after how long.
    pub(super) exit: Option<(i32, Duration)>,
    pub(super) unready: bool,
    /// Nanocores and bytes.
    pub(super) usage: (u64, u64),
    /// The names of the init containers, each with whether it is a sidecar.
    init_containers: Vec<(Name, bool)>,
}

impl Script {
    /// An annotation that cannot be read is left out, and named in the complaints.
    pub fn parse(annotations: &Labels, spec: &PodSpec) -> (Self, Vec<String>) {
        let mut reader = Reader { annotations, complaints: Vec::new() };
        let code: Option<u8> = reader.get("kelpie.dev/simulated-exit-code", "a number from 0 to 255");
        let run_time: Option<SignedDuration> = reader.get("kelpie.dev/simulated-run-time", "a duration such as 2s");
        let cpu: Option<Quantity> = reader.get("kelpie.dev/simulated-cpu", "a quantity such as 250m");
        let memory: Option<Quantity> = reader.get("kelpie.dev/simulated-memory", "a quantity such as 64Mi");
        let amount = |amount: i64| u64::try_from(amount).unwrap_or_default();
        let script = Self {
            exit: code.map(|code| (code.into(), run_time.unwrap_or_default().try_into().unwrap_or_default())),
            unready: reader.get("kelpie.dev/simulated-ready", "true or false") == Some(false),
            usage: (
                amount(cpu.unwrap_or_default().millis()).saturating_mul(1_000_000),
                amount(memory.unwrap_or_default().units()),
            ),
            init_containers: spec.init_containers.iter().map(|init| (init.name.clone(), init.is_sidecar())).collect(),
        };
        (script, reader.complaints)
    }

    /// With what code, and how long after its start, a container exits. Sidecars never do.
    pub(super) fn ending(&self, container: &str) -> Option<(i32, Duration)> {
        match self.init_containers.iter().find(|(name, _)| name == container) {
            Some((_, is_sidecar)) => (!is_sidecar).then_some((0, Duration::ZERO)),
            None => self.exit,
        }
    }
}

struct Reader<'a> {
    annotations: &'a Labels,
    complaints: Vec<String>,
}

impl Reader<'_> {
    fn get<T: FromStr>(&mut self, key: &str, expected: &str) -> Option<T> {
        let text = self.annotations.get(key)?;
        let complain = |_| self.complaints.push(format!("The annotation {key} is ignored: {text:?} is not {expected}"));
        text.parse().map_err(complain).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_annotation_is_named_and_spoils_no_other() {
        let annotations = [("cpu", "250m"), ("memory", "lots"), ("exit-code", "3"), ("run-time", "1500ms")];
        let annotations = annotations.into_iter().map(|(key, value)| (format!("kelpie.dev/simulated-{key}"), value));
        let (script, complaints) = Script::parse(&annotations.collect(), &PodSpec::default());
        assert_eq!((script.usage, script.ending("app")), ((250_000_000, 0), Some((3, Duration::from_millis(1500)))));
        assert!(matches!(&complaints[..], [only] if only.contains("simulated-memory")), "{complaints:?}");
    }
}
