//! tokio as openraft's runtime, with two of its timers corrected.

use std::future::{Ready, ready};
use std::time::Duration;

use futures_util::future::Either;
use openraft::{AsyncRuntime, TokioInstant, TokioRuntime};
use tokio::time::{Instant, Sleep, Timeout};

/// openraft gives a vote the election timeout to arrive in. But a vote waits for a sync, so a disk slower
/// than that could never elect anyone. Calls that should end sooner have deadlines of their own.
const SHORTEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Between two syncs in quick succession openraft sleeps a microsecond, which tokio would round up to a
/// millisecond: several times what a commit takes.
const SHORTEST_SLEEP: Duration = Duration::from_micros(2);

#[derive(Debug)]
pub struct Tokio(TokioRuntime);

impl AsyncRuntime for Tokio {
    type JoinError = <TokioRuntime as AsyncRuntime>::JoinError;
    type JoinHandle<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::JoinHandle<T>;
    type Sleep = Either<Ready<()>, Sleep>;
    type Instant = TokioInstant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + Send> = Timeout<T>;
    type ThreadLocalRng = <TokioRuntime as AsyncRuntime>::ThreadLocalRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn sleep_until(deadline: TokioInstant) -> Self::Sleep {
        let sleep = TokioRuntime::sleep_until(deadline);
        if sleep.deadline() < Instant::now() + SHORTEST_SLEEP { Either::Left(ready(())) } else { Either::Right(sleep) }
    }

    fn timeout<R, F: Future<Output = R> + Send>(duration: Duration, future: F) -> Timeout<F> {
        TokioRuntime::timeout(duration.max(SHORTEST_TIMEOUT), future)
    }

    fn sleep(duration: Duration) -> Self::Sleep {
        Either::Right(TokioRuntime::sleep(duration))
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: TokioInstant, future: F) -> Timeout<F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(future: T) -> Self::JoinHandle<T::Output> {
        TokioRuntime::spawn(future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        TokioRuntime::is_panic(error)
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        TokioRuntime::thread_rng()
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
