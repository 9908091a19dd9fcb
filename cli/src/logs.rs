//! Log lines on standard error, as text or as JSON, and reading them back from a supervised service.

mod json;

use std::io::IsTerminal;
use std::sync::OnceLock;

use serde_json::Value;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output::Format;

/// Starts the last line of a command that fails, in text.
const FATAL_PREFIX: &str = "error: ";

static CHOSEN: OnceLock<LogArgs> = OnceLock::new();

#[derive(Clone, Copy, clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LogArgs {
    /// What services log: error, warn, info or debug.
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log_level: LevelFilter,

    /// How log lines and errors are written.
    #[arg(long, global = true, default_value = "text", value_name = "FORMAT")]
    log_format: Format,
}

pub fn start(args: LogArgs) {
    CHOSEN.get_or_init(|| args);
    // openraft reports every lost election and unreachable peer as an error; the store logs what matters of that.
    let filter = Targets::new().with_default(LevelFilter::OFF).with_target("kelpie", args.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let lines = match args.log_format {
        Format::Text => {
            let is_coloured = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            lines.with_target(false).with_ansi(is_coloured).boxed()
        }
        Format::Json => {
            std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
            lines.fmt_fields(json::Lines).event_format(json::Lines).boxed()
        }
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
}

fn is_json() -> bool {
    CHOSEN.get().is_some_and(|chosen| chosen.log_format == Format::Json)
}

/// The flags with which a child process logs as this one does.
pub fn flags() -> [String; 2] {
    let level = CHOSEN.get().map_or(LevelFilter::INFO, |chosen| chosen.log_level);
    [format!("--log-level={level}"), format!("--log-format={}", if is_json() { "json" } else { "text" })]
}

/// Says why the command fails, whatever the log level.
pub fn fatal(message: &str) {
    if is_json() {
        eprintln!(
            "{}",
            serde_json::json!({"timestamp": json::timestamp(), "level": "ERROR", "message": message, "fatal": true})
        );
    } else {
        eprintln!("{FATAL_PREFIX}{message}");
    }
}

/// A line that matters to a supervisor.
#[derive(Debug, PartialEq)]
pub enum Trouble {
    /// From [`fatal`].
    Fatal(String),
    Error(String),
}

impl Trouble {
    /// Takes a line in either format.
    pub fn read(line: &str) -> Option<Self> {
        let line = line.trim_end();
        if let Some(message) = line.strip_prefix(FATAL_PREFIX) {
            return Some(Self::Fatal(message.to_owned()));
        }
        if !line.starts_with('{') {
            let (_, message) = line.split_once(" ERROR ").filter(|(time, _)| !time.contains(' '))?;
            return Some(Self::Error(message.to_owned()));
        }
        let Ok(Value::Object(mut fields)) = serde_json::from_str(line) else { return None };
        fields.remove("level").filter(|level| level == "ERROR")?;
        let mut message = fields.remove("message")?.as_str()?.to_owned();
        if fields.contains_key("fatal") {
            return Some(Self::Fatal(message));
        }
        fields.retain(|name, _| !["timestamp", "target"].contains(&name.as_str()));
        message.extend(fields.iter().map(|(name, value)| format!(" {name}={value}")));
        Some(Self::Error(message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_errors_and_last_words_are_trouble() {
        let (fatal, error) =
            (|text: &str| Some(Trouble::Fatal(text.into())), |text: &str| Some(Trouble::Error(text.into())));
        for (line, wanted) in [
            ("error: the port is in use\n", fatal("the port is in use")),
            ("2026-01-01T00:00:00Z ERROR a plan panicked key=7\n", error("a plan panicked key=7")),
            ("2026-01-01T00:00:00Z  INFO a pod said ERROR loudly", None),
            (r#"{"level":"ERROR","message":"the port is in use","fatal":true}"#, fatal("the port is in use")),
            (
                r#"{"timestamp":"t","level":"ERROR","message":"a plan panicked","key":7}"#,
                error("a plan panicked key=7"),
            ),
            (r#"{"level":"INFO","message":"a pod said ERROR loudly"}"#, None),
        ] {
            assert_eq!(Trouble::read(line), wanted, "{line}");
        }
    }
}
