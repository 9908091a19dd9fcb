//! A progress bar on standard error. Where that is no terminal, each step is one line.

use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const BAR_WIDTH: usize = 30;
/// The bar is drawn this often and never by its callers, who may advance it thousands of times a second.
const TICK: Duration = Duration::from_millis(200);
const CLEAR_LINE: &str = "\r\x1b[K";
/// Around the bar, so that a narrow terminal cuts it off and it stays on one line.
const WRAPPING_OFF: &str = "\x1b[?7l";
const WRAPPING_ON: &str = "\x1b[?7h";

/// It leaves the screen when dropped.
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    is_shown: bool,
    step: String,
    share: f64,
}

impl Progress {
    pub fn start() -> Self {
        let is_shown = std::io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let state = Arc::new(Mutex::new(State { is_shown, ..State::default() }));
        let (shared, started) = (state.clone(), Instant::now());
        std::thread::spawn(move || {
            while let Some(state) = shared.lock().ok().filter(|state| state.is_shown) {
                let frame = format!("{CLEAR_LINE}{WRAPPING_OFF}{}{WRAPPING_ON}", state.line(started.elapsed()));
                show(&frame);
                drop(state);
                std::thread::sleep(TICK);
            }
        });
        Self(state)
    }

    /// Names what happens now, and empties the bar.
    pub fn step(&self, name: &str) {
        let mut state = self.state();
        (state.step, state.share) = (name.to_owned(), 0.0);
        if !state.is_shown {
            show(&format!("{name}\n"));
        }
    }

    pub fn advance(&self, done: u64, total: u64) {
        self.state().share = done.min(total) as f64 / total.max(1) as f64;
    }

    /// Prints a line that stays.
    pub fn say(&self, line: &str) {
        let state = self.state();
        show(&format!("{}{line}\n", if state.is_shown { CLEAR_LINE } else { "" }));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// `eprint!` would panic once the reader or the terminal has gone, with a cluster or a fault still to be cleared away.
fn show(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

impl Drop for Progress {
    fn drop(&mut self) {
        if std::mem::take(&mut self.state().is_shown) {
            show(CLEAR_LINE);
        }
    }
}

impl State {
    fn line(&self, elapsed: Duration) -> String {
        let (bar, seconds) = ("=".repeat((self.share * BAR_WIDTH as f64) as usize), elapsed.as_secs());
        format!("{:2}:{:02} [{bar:BAR_WIDTH$}] {:3.0}% {}", seconds / 60, seconds % 60, self.share * 100.0, self.step)
    }
}
