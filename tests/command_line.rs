//! What holds for every command: completions, flags from the environment, log formats and exit codes; and how
//! the binary is packed.

use std::fs;
use std::process::Command;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, assert_contains, checkout, deployment, fails, kelpie, shielded, succeeds, until};

#[track_caller]
fn exits(code: i32, command: &mut Command) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(code), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let script = succeeds(kelpie().args(["completions", "bash"]));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kelpie.bash"), script).unwrap();
    let complete = r#"source kelpie.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _kelpie kelpie "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, wanted) in
        [("kelpie resto", "restore"), ("kelpie down --pu", "--purge"), ("kelpie up --runtime s", "simulated")]
    {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete, "bash"]).args(typed.split(' ')).current_dir(folder.path());
        assert_eq!(succeeds(&mut bash).trim(), wanted);
    }
    assert_contains(&succeeds(kelpie().args(["completions", "zsh"])), &["#compdef kelpie"]);
    assert_contains(&succeeds(kelpie().args(["completions", "fish"])), &["complete -c kelpie"]);
}

#[test]
fn a_closed_pipe_ends_a_command_in_silence() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = kelpie().args(["completions", "bash"]).stdout(writer).output().unwrap();
    // A process that another test is just starting may hold the pipe open for a moment, and take the output.
    assert!(matches!(output.status.code(), Some(141 | 0)) && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn scripts_get_json_logs_and_exit_codes_and_may_use_the_environment() {
    let mut cluster = Cluster::start(&["--nodes=1", "--log-format=json"]);
    cluster.signal("agent-0", Signal::KILL);
    until("the supervisor to report in JSON", || {
        let printed = cluster.output();
        let mut lines = printed.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.any(|line| line["level"] == "WARN" && line["message"].text().starts_with("agent-0 ended"))
    });

    let manifest = cluster.data_dir().join("absent.yaml");
    exits(0, cluster.kelpie(&["status"]).env("KELPIE_OUTPUT", ""));
    exits(1, &mut cluster.kelpie(&["up"]));
    exits(2, &mut cluster.kelpie(&["up", "--nodes=many"]));
    exits(2, cluster.kelpie(&["up", "-f"]).arg(manifest));
    exits(4, &mut cluster.kelpie(&["rollout", "promote", "absent"]));
    exits(4, &mut cluster.kelpie(&["chaos", "kill-node", "absent"]));
    cluster.create(&kinds::DEPLOYMENT, &deployment("shop", 0, "app:1"));
    assert_contains(&fails(&mut cluster.kelpie(&["rollout", "abort", "shpo"])), &["did you mean \"shop\"?"]);
    let anonymous = cluster.data_dir().join("anonymous");
    fs::write(&anonymous, fs::read_to_string(cluster.kubeconfig()).unwrap().replace("client-", "unused-")).unwrap();
    exits(5, cluster.kelpie(&["rollout", "promote", "absent"]).env("KELPIE_KUBECONFIG", anonymous));

    cluster.stop();
    exits(3, &mut cluster.kelpie(&["status"]));
    exits(3, &mut cluster.kelpie(&["rollout", "promote", "absent"]));
    let last_words = fails(cluster.kelpie(&["status"]).env("KELPIE_LOG_FORMAT", "json"));
    assert_contains(serde_json::from_str::<Value>(&last_words).unwrap()["message"].text(), &["is not running"]);
    for service in ["store-0", "controller-manager-0"] {
        let log = fs::read_to_string(cluster.data_dir().join(format!("logs/{service}.log"))).unwrap();
        let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
        assert!(lines.iter().any(|line| line["level"] == "INFO" && line["message"].is_string()), "{service}: {log}");
    }

    exits(0, cluster.kelpie(&["down"]).env("KELPIE_PURGE", "0"));
    assert!(cluster.data_dir().join("store-0").exists());
    exits(0, cluster.kelpie(&["down"]).env("KELPIE_PURGE", "1"));
    assert!(!cluster.data_dir().join("store-0").exists());
}

#[test]
fn a_release_archive_holds_a_binary_that_runs_elsewhere() {
    let scratch = tempfile::tempdir().unwrap();
    // A debug build is slow to compress, so a script stands in for it.
    let script = r#"printf '#!/bin/sh\nexec "%s" "$@"\n' "$2" >binary && chmod +x binary
        archive=$("$1" --binary binary --out 'a folder')
        (cd 'a folder' && sha256sum --check *.sha256)
        tar --extract --verbose --file "$archive"
        kelpie-*/kelpie --version"#;
    let release = checkout().join("deploy/release");
    let mut bash = shielded("bash");
    bash.args(["-ec", script, "bash"]).arg(&release).arg(env!("CARGO_BIN_EXE_kelpie")).current_dir(scratch.path());
    let version = concat!("kelpie ", env!("CARGO_PKG_VERSION"));
    assert_contains(&succeeds(&mut bash), &["/LICENSE", "/docs/tutorial.md", "/completions/_kelpie", version]);
    assert_contains(&fails(Command::new(release).args(["--binary", "/bin/true"])), &["is not Kelpie"]);
}
