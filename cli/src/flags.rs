//! The rules that hold for every flag of every command.

use std::any::TypeId;

use clap::builder::BoolishValueParser;
use clap::{Arg, Command};

/// Lets `--some-flag` come from `KELPIE_SOME_FLAG`, in this command and all below it.
pub fn from_environment(command: Command) -> Command {
    command.mut_args(with_variable).mut_subcommands(from_environment)
}

fn with_variable(flag: Arg) -> Arg {
    let Some(long) = flag.get_long() else { return flag };
    let derived = || format!("KELPIE_{}", long.to_uppercase().replace('-', "_")).into();
    let variable = flag.get_env().map_or_else(derived, ToOwned::to_owned);
    // Compose files and unit files pass a variable that is not set as an empty one.
    let is_empty = std::env::var_os(&variable).is_some_and(|value| value.is_empty());
    // A supervisor gives its services all their flags. Its own `--join` or `--data-dir` means something else to them.
    if is_empty || std::env::var_os(crate::process::SUPERVISOR_VARIABLE).is_some() {
        return flag.env(None);
    }
    let is_switch = flag.get_value_parser().type_id() == TypeId::of::<bool>();
    let flag = if is_switch { flag.value_parser(BoolishValueParser::new()) } else { flag };
    // `--help` would otherwise print a token that is in the environment.
    flag.env(&*variable.leak()).hide_env_values(true)
}
