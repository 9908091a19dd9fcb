//! The manual is true: the tutorial runs, and every command is listed.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;

use crate::harness::{checkout, kelpie, shielded, succeeds};

/// Printed between two blocks of the tutorial.
const DIVIDER: &str = "=== next block ===";

/// Each `sh` block, and the `text` block after it if there is one.
fn steps(page: &str) -> Vec<(&str, &str)> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push((commands, "")),
            ("text", output) => steps.last_mut().unwrap().1 = output,
            (other, _) => panic!("a block of {other:?} would be neither run nor checked"),
        }
    }
    steps
}

/// Whether the lines that are shown were printed in that order. `…` is any text, and spaces count as one.
fn was_printed(shown: &str, printed: &str) -> bool {
    let squeeze = |line: &str| format!("^{}$", line.split_whitespace().collect::<Vec<_>>().join(" "));
    let fits = |shown: &str, line: &str| {
        let (shown, line) = (squeeze(shown), squeeze(line));
        shown.split('…').try_fold(line.as_str(), |rest, part| Some(rest.split_once(part)?.1)).is_some()
    };
    let mut printed = printed.lines();
    shown.lines().all(|shown| printed.any(|line| fits(shown, line)))
}

#[test]
#[ignore = "needs Docker, kubectl and curl"]
fn the_tutorial_prints_what_it_shows() {
    assert!(was_printed("a … c\nd", "a  b c\nx\nd") && !was_printed("a …\na …", "a b") && !was_printed("a", "ab"));
    let page = fs::read_to_string(checkout().join("docs/tutorial.md")).unwrap();
    let (steps, home) = (steps(&page), tempfile::tempdir().unwrap());
    let script: String = steps.iter().map(|(commands, _)| format!("{commands}echo '{DIVIDER}'\n")).collect();
    // kubectl's own 30 s may not do on a busy machine.
    let script = script.replace("kubectl wait ", "kubectl wait --timeout=90s ");
    let binaries = Path::new(env!("CARGO_BIN_EXE_kelpie")).parent().unwrap();
    let log = File::create(home.path().join("printed")).unwrap();

    let mut bash = shielded("timeout");
    bash.args(["400", "bash", "-e", "-o", "pipefail", "-c", &script]).current_dir(home.path());
    bash.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap())).env("HOME", home.path());
    bash.envs([("KELPIE_PORT", "0"), ("KELPIE_ISOLATED", "1"), ("KELPIE_EVICTION_DELAY", "5s"), ("no_proxy", "*")]);
    let status = bash.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).status().unwrap();
    succeeds(kelpie().args(["down", "--purge", "--data-dir"]).arg(home.path().join("kelpie-tutorial/cluster")));

    let printed = fs::read_to_string(home.path().join("printed")).unwrap();
    assert!(status.success(), "{printed}");
    assert_eq!(printed.matches(DIVIDER).count(), steps.len(), "{printed}");
    for ((commands, shown), printed) in steps.iter().zip(printed.split(DIVIDER)) {
        assert!(was_printed(shown, printed), "{commands}\nprinted:\n{printed}\nand not:\n{shown}");
    }
    println!("{printed}");
}

#[test]
fn every_command_is_listed() {
    let page = fs::read_to_string(checkout().join("docs/commands.md")).unwrap();
    let help = succeeds(kelpie().arg("--help"));
    let lines = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let commands = lines.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let missing: Vec<_> = commands.filter(|command| !page.contains(&format!("`kelpie {command}`"))).collect();
    assert_eq!(missing, ["help"]);
}
