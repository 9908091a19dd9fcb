//! A headless Chromium, driven by the DevTools protocol over a pipe.
//!
//! It has a network namespace of its own. So it reaches nothing but the page that it is sent to, and does not
//! abort its requests whenever another test adds an interface to the machine.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kelpie_api::json::Json;
use rustix::process::{Pid, Signal};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{PATIENCE, wait_for};

const START: &str = r#"ip link set lo up && exec chromium-headless-shell "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const FLAGS: [&str; 7] = [
    "--remote-debugging-pipe",
    // Tests run as root, which its sandbox refuses.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--no-proxy-server",
    "--window-size=1200,760",
];

pub struct Browser {
    process: Child,
    messages: Receiver<Value>,
    session: Value,
    calls: u64,
    /// What the page has done by itself: requests, exceptions and log entries.
    pub events: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut process = Command::new("unshare")
            .args(["--net", "sh", "-c", START, "sh"])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .env("HOME", profile.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let (output, (sender, messages)) = (BufReader::new(process.stdout.take().unwrap()), mpsc::channel());
        thread::spawn(move || {
            let mut parsed = output.split(0).map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            parsed.try_for_each(|message| sender.send(message))
        });
        let mut browser =
            Self { process, messages, session: Value::Null, calls: 0, events: Vec::new(), _profile: profile };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session =
            browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Opens a page that is served on this machine's loopback, at the same address inside the namespace.
    pub fn open(&mut self, link: &http::Uri) {
        let address = link.authority().unwrap().to_string();
        let namespace = File::open(format!("/proc/{}/ns/net", self.process.id())).unwrap();
        let listen_inside = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            TcpListener::bind(&address).unwrap()
        };
        let listener = thread::scope(|scope| scope.spawn(listen_inside).join().unwrap());
        thread::spawn(move || {
            for inside in listener.incoming().flatten() {
                let Ok(outside) = TcpStream::connect(&address) else { return };
                pipe(inside.try_clone().unwrap(), outside.try_clone().unwrap());
                pipe(outside, inside);
            }
        });
        self.call("Page.navigate", json!({"url": link.to_string()}));
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).unwrap_or_else(|error| panic!("{method}: {error}"))
    }

    #[track_caller]
    fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_ref().unwrap(), "{call}\0").expect("install chromium-headless-shell");
        loop {
            let mut message =
                self.messages.recv_timeout(PATIENCE).expect("chromium-headless-shell is installed, and answers");
            if message["id"] == self.calls {
                return message.remove("result").ok_or(message);
            }
            self.events.push(message);
        }
    }

    /// Null if the expression throws, or the page is being replaced.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let answer = self.try_call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        answer.unwrap_or_default()["result"]["value"].clone()
    }

    #[track_caller]
    pub fn count(&mut self, selector: &str) -> i64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).int()
    }

    /// Waits until an element's text includes this.
    #[track_caller]
    pub fn shows(&mut self, selector: &str, text: &str) {
        let expression = format!("document.querySelector({selector:?}).textContent");
        wait_for(&format!("{text:?} in {selector}"), || self.evaluate(&expression).text().contains(text).then_some(()));
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        assert_eq!(self.evaluate(&format!("document.querySelector({selector:?}).click(), true")), true, "{selector}");
    }

    /// Saves `NAME.png`, if `KELPIE_TEST_SCREENSHOTS` names a folder.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("KELPIE_TEST_SCREENSHOTS") else { return };
        let picture = BASE64_STANDARD.decode(self.call("Page.captureScreenshot", json!({}))["data"].text()).unwrap();
        std::fs::write(std::path::Path::new(&folder).join(format!("{name}.png")), picture).unwrap();
    }
}

fn pipe(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || {
        let _ = std::io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Write)
    });
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}
