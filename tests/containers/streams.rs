//! kubectl's logs, exec, attach, cp and port-forward, each through another API server where there are several.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use kelpie_api::kinds;
use serde_json::{Value, json};

use super::container;
use crate::harness::{BUSYBOX, PATIENCE, RealCluster, assert_contains, fails, is_ready, succeeds, until, wait_for};

fn run(cluster: &RealCluster, name: &str, script: &str, mut main: Value) {
    (main["name"], main["image"], main["command"]) = (json!("main"), json!(BUSYBOX), json!(["sh", "-c", script]));
    cluster.create(
        &kinds::POD,
        &json!({"metadata": {"name": name}, "spec": {"containers": [main], "terminationGracePeriodSeconds": 1}}),
    );
    until(name, || cluster.get(&kinds::POD, name).is_some_and(|pod| is_ready(&pod)));
}

fn kubectl(cluster: &RealCluster, words: &str) -> Command {
    let mut command = cluster.command("kubectl");
    command.args(["--context", ["kelpie", "kelpie-1", "kelpie-2"][fastrand::usize(..3)]]).args(words.split(' '));
    command
}

/// Returns the exit code and the two outputs.
fn talk(command: &mut Command, input: &[u8]) -> (Option<i32>, Vec<u8>, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).unwrap());
        child.wait_with_output().unwrap()
    });
    (output.status.code(), output.stdout, String::from_utf8_lossy(&output.stderr).into_owned())
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..bytes).map(|_| random.u8(..)).collect()
}

fn logs(cluster: &RealCluster) {
    run(cluster, "talker", "seq 3; until [ -e /tmp/go ]; do sleep 0.1; done; echo last words >&2; exit 1", json!({}));
    until("the first lines", || succeeds(&mut kubectl(cluster, "logs talker")) == "1\n2\n3\n");
    assert_eq!(succeeds(&mut kubectl(cluster, "logs talker --tail=1")), "3\n");
    assert_eq!(succeeds(&mut kubectl(cluster, "logs talker --limit-bytes=3")), "1\n2");
    assert_contains(&succeeds(&mut kubectl(cluster, "logs talker --timestamps --tail=1")), &["Z 3\n"]);
    assert_contains(&fails(&mut kubectl(cluster, "logs talker --previous")), &["previous terminated container"]);

    let mut follower = kubectl(cluster, "logs talker --follow").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.by_ref().take(3).collect::<Vec<_>>(), ["1", "2", "3"]);
    // The container may end before the command has reported.
    kubectl(cluster, "exec talker -- touch /tmp/go").output().unwrap();
    assert_eq!(lines.collect::<Vec<_>>(), ["last words"]);
    assert!(follower.wait().unwrap().success());
    until("a restart", || container(&cluster.get(&kinds::POD, "talker").unwrap())["restartCount"] == 1);
    assert_eq!(succeeds(&mut kubectl(cluster, "logs talker --previous")), "1\n2\n3\nlast words\n");
}

fn exec_and_copy(cluster: &RealCluster) {
    run(cluster, "shell", "sleep 3600", json!({}));
    let data = noise(3 << 20);
    for websockets in ["true", "false"] {
        let mut exec = kubectl(cluster, "exec -i shell -- sh -c");
        exec.arg("cat; echo oops >&2; exit 7").env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets);
        let (code, stdout, stderr) = talk(&mut exec, &data);
        assert!(
            code == Some(7) && stdout == data && stderr.starts_with("oops\n"),
            "{code:?}, {} bytes, {stderr}",
            stdout.len()
        );
    }
    assert_contains(&fails(&mut kubectl(cluster, "exec shell -- absent")), &["absent", "not found"]);

    let folder = cluster.data_dir().with_file_name("copies");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("out"), &data).unwrap();
    succeeds(&mut kubectl(cluster, "cp copies/out shell:/tmp/file"));
    succeeds(&mut kubectl(cluster, "cp shell:/tmp/file copies/back"));
    assert!(fs::read(folder.join("back")).unwrap() == data);

    let script = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    let sized = "stty rows 31 cols 97; kubectl exec -it shell -- sh -c 'until stty size | grep 97; do sleep 0.1; done'";
    assert_contains(&succeeds(cluster.command("python3").args(["-c", script, "sh", "-c", sized])), &["31 97"]);
}

fn attach(cluster: &RealCluster) {
    run(cluster, "listener", "while read -r line; do echo \"heard $line\"; done", json!({"stdin": true}));
    let mut attached =
        kubectl(cluster, "attach -i -q listener").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    attached.stdin.as_mut().unwrap().write_all(b"this\n").unwrap();
    assert_eq!(BufReader::new(attached.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "heard this");
    attached.kill().and_then(|()| attached.wait()).unwrap();
}

fn port_forward(cluster: &RealCluster) {
    let script = "head -c 2000000 /dev/zero > /tmp/big; httpd -f -p 127.0.0.1:8080 -h /tmp";
    run(
        cluster,
        "hidden",
        script,
        json!({"readinessProbe": {"exec": {"command": ["nc", "127.0.0.1", "8080", "-e", "true"]}, "periodSeconds": 1}}),
    );
    for websockets in ["true", "false"] {
        let mut forwarder = kubectl(cluster, "port-forward --address=127.0.0.1 hidden :8080");
        let mut forwarder =
            forwarder.env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = BufReader::new(forwarder.stdout.take().unwrap()).lines();
        let address = wait_for("the port", || Some(said.next()?.ok()?.split(' ').nth(2)?.to_owned()));
        let mut connections = [(); 3].map(|()| TcpStream::connect(&address).unwrap());
        connections.iter_mut().for_each(|connection| connection.write_all(b"GET /big HTTP/1.0\r\n\r\n").unwrap());
        let zeros = std::thread::scope(|scope| {
            let readers = connections.map(|mut connection| {
                scope.spawn(move || {
                    let mut reply = Vec::new();
                    connection
                        .set_read_timeout(Some(PATIENCE))
                        .and_then(|()| connection.read_to_end(&mut reply))
                        .unwrap();
                    reply.iter().filter(|byte| **byte == 0).count()
                })
            });
            readers.map(|reader| reader.join().unwrap())
        });
        forwarder.kill().and_then(|()| forwarder.wait()).unwrap();
        assert_eq!(zeros, [2_000_000; 3]);
    }
}

fn streams(runtime: &str) {
    let cluster = &RealCluster::start(runtime, &["--nodes=1", "--members=3"]);
    std::thread::scope(|scope| {
        for case in [logs, exec_and_copy, attach, port_forward] {
            scope.spawn(move || case(cluster));
        }
    });
}

#[test]
#[ignore = "needs Docker, kubectl and Python"]
fn kubectl_streams_on_docker() {
    streams("docker");
}

#[test]
#[ignore = "needs Docker, containerd, kubectl and Python"]
fn kubectl_streams_on_containerd() {
    streams("cri");
}
