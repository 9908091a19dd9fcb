//! How a command ends: the exit codes that `docs/commands.md` promises to scripts, and which error gets which.

use std::fmt;
use std::process::ExitCode;

/// A kind of failure that a script can tell from the others. Any other exits with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A flag, an argument or a file is wrong. It is also clap's code.
    BadInput = 2,
    /// The cluster is not running, does not answer, or has no quorum. Trying again may work.
    Unavailable = 3,
    /// There is no such kind, object, node or member.
    NotFound = 4,
    /// The credentials are not accepted, or lack the right.
    Denied = 5,
}

impl Failure {
    /// Marks a message or an error as this kind of failure. Its text stays, and so does the mark under any context.
    pub fn because(self, cause: impl fmt::Display) -> anyhow::Error {
        Marked { failure: self, message: format!("{cause:#}") }.into()
    }

    /// Errors of the cluster's clients need no mark.
    fn of(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        if let Some(Marked { failure, .. }) = error.downcast_ref() {
            return Some(*failure);
        }
        match (error.downcast_ref(), error.downcast_ref()) {
            (Some(kelpie_client::Error::Refused(status)), _) => Self::of_status(status),
            (Some(kelpie_client::Error::Unavailable(_)), _) => Some(Self::Unavailable),
            (_, Some(kelpie_store::Error::Unavailable(_))) => Some(Self::Unavailable),
            (_, Some(kelpie_store::Error::BadBackup { .. })) => Some(Self::BadInput),
            _ if error.is::<kelpie_client::ConfigError>() => Some(Self::BadInput),
            _ => error.downcast_ref().and_then(Self::of_status),
        }
    }

    fn of_status(status: &kelpie_api::Status) -> Option<Self> {
        match status.code {
            400 | 413 | 422 => Some(Self::BadInput),
            401 | 403 => Some(Self::Denied),
            404 => Some(Self::NotFound),
            429 | 503 | 504 => Some(Self::Unavailable),
            _ => None,
        }
    }
}

#[derive(Debug)]
struct Marked {
    failure: Failure,
    message: String,
}

impl fmt::Display for Marked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Marked {}

pub fn code(error: &anyhow::Error) -> ExitCode {
    error.chain().find_map(Failure::of).map_or(ExitCode::FAILURE, |failure| ExitCode::from(failure as u8))
}

/// An error and its causes on one line, leaving out those that the text already includes.
pub fn describe(error: &anyhow::Error) -> String {
    error
        .chain()
        .skip(1)
        .map(ToString::to_string)
        .fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

/// The end of a message about an unknown name. It is empty if no known one is near.
pub fn did_you_mean<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    kelpie_explain::nearest(typed, known).map(|near| format!("; did you mean {near:?}?")).unwrap_or_default()
}

/// `println!` panics once its reader has gone, as in `kelpie tree deploy/web | head`. This ends the command in
/// silence instead, with the code that a shell reports for SIGPIPE.
pub fn quietly_on_closed_pipe() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match panic.payload_as_str() {
        Some(text) if text.starts_with("failed printing to stdout: Broken pipe") => std::process::exit(141),
        _ => report(panic),
    }));
}

#[cfg(test)]
mod tests {
    use kelpie_api::Status;
    use kelpie_client::Error;

    use super::*;

    #[test]
    fn an_error_keeps_its_code_under_any_context() {
        let refused = |code| anyhow::Error::from(Error::Refused(Status::new(code, "", "no")));
        for (error, wanted) in [
            (anyhow::anyhow!("anything else"), 1),
            (refused(409), 1),
            (refused(422), 2),
            (refused(503), 3),
            (Error::Unavailable("no answer".into()).into(), 3),
            (kelpie_store::Error::Unavailable("no answer".into()).into(), 3),
            (Failure::NotFound.because("no such node"), 4),
            (refused(403), 5),
            (Status::new(401, "", "who?").into(), 5),
        ] {
            let error = error.context("while testing");
            assert_eq!(code(&error), ExitCode::from(wanted), "{error:#}");
        }
    }
}
