//! Getting an answer from the store, whichever of its members are dead or paused.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::select_ok;
use futures_util::stream::FuturesUnordered;
use kelpie_api::Status;
use kelpie_proto::store::store_client::StoreClient;
use kelpie_proto::store::{LeaderHint, MembersRequest, MembersResponse, MetricsRequest};
use kelpie_proto::{Endpoints, MAX_MESSAGE_BYTES};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tonic::Code;
use tonic::transport::Channel;

/// Long enough for several elections. After it, callers get 503.
pub const STORE_DEADLINE: Duration = Duration::from_secs(6);
/// How long a member may stay silent before the next one is asked too. About one election time-out.
const PATIENCE: Duration = Duration::from_millis(400);
/// A large commit earns a millisecond more for this many bytes, so that a busy store is not sent it twice.
const BYTES_PER_MS: usize = 4096;
/// Keeps a store that refuses at once, as during an election, from being asked in a tight loop.
pub const RETRY_PAUSE: Duration = Duration::from_millis(25);
/// Longer than a member waits for the others to say how they are.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(2);

pub type Client = StoreClient<Channel>;

#[derive(Clone)]
pub struct Members(Endpoints);

impl Members {
    pub fn new(endpoints: Endpoints) -> Self {
        Self(endpoints)
    }

    /// The member that calls go to now, normally the leader.
    pub fn current(&self) -> (usize, Client) {
        let (index, channel) = self.0.current();
        (index, StoreClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    pub fn failed(&self, index: usize) {
        self.0.failed(index);
    }

    pub fn is_single(&self) -> bool {
        self.0.addresses().len() == 1
    }

    /// As [`Self::call_by_id`], for a small request.
    pub async fn call<T, F>(&self, attempt: impl Fn(Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = tonic::Result<(T, Option<LeaderHint>)>>,
    {
        self.call_by_id(0, |_, client| attempt(client)).await
    }

    /// Repeats `attempt`, which must be safe to repeat, until a member answers. A silent member is not
    /// given up on, since it may only be slow: it races the next one.
    pub async fn call_by_id<T, F>(&self, bytes: usize, attempt: impl Fn(usize, Client) -> F) -> Result<T, Status>
    where
        F: Future<Output = tonic::Result<(T, Option<LeaderHint>)>>,
    {
        let deadline = Instant::now() + STORE_DEADLINE;
        let patience = if self.is_single() {
            STORE_DEADLINE
        } else {
            PATIENCE + Duration::from_millis((bytes / BYTES_PER_MS) as u64)
        };
        let mut attempts = FuturesUnordered::new();
        let mut cause = "it does not answer".to_owned();
        while Instant::now() < deadline {
            let (asked, client) = self.current();
            let answer = attempt(asked, client);
            attempts.push(async move { (asked, answer.await) });
            tokio::select! {
                Some((index, answer)) = attempts.next() => match answer {
                    Ok((answer, hint)) => {
                        self.follow(index, hint);
                        return Ok(answer);
                    }
                    Err(refusal) if is_final(refusal.code()) => return Err(unavailable(refusal.message())),
                    Err(failure) => {
                        cause = failure.message().to_owned();
                        self.failed(index);
                        sleep(RETRY_PAUSE).await;
                    }
                },
                () = sleep_until(deadline.min(Instant::now() + patience)) => self.failed(asked),
            }
        }
        Err(unavailable(&cause))
    }

    /// The account of whichever member gives one first. Unlike a call, it never moves others off the leader.
    pub async fn survey(&self) -> Result<MembersResponse, Status> {
        // After an outage, the current one may be a member that the last account left out.
        let addresses =
            BTreeSet::from_iter(self.0.addresses().into_iter().chain(self.0.address_of(self.0.current().0)));
        let channels = addresses.iter().filter_map(|address| self.0.channel_to(address));
        let ask = |channel| Box::pin(async move { StoreClient::new(channel).members(MembersRequest {}).await });
        match timeout(SURVEY_TIMEOUT, select_ok(channels.map(ask))).await {
            Ok(Ok((answer, _))) => Ok(answer.into_inner()),
            Ok(Err(failure)) => Err(unavailable(failure.message())),
            Err(_) => Err(unavailable("it does not answer")),
        }
    }

    /// Asks who the members are, by id, and uses those from now on.
    pub async fn refresh(&self) -> Result<BTreeMap<u64, String>, Status> {
        let members = BTreeMap::from_iter(self.survey().await?.members.into_iter().map(|it| (it.id, it.address)));
        self.0.update(&members.values().cloned().collect::<Vec<_>>());
        Ok(members)
    }

    pub async fn metrics(&self, address: &str) -> Result<String, Status> {
        let mut client = StoreClient::new(self.0.channel_to(address).unwrap_or_else(|| self.0.own_channel(address)));
        let answer = timeout(SURVEY_TIMEOUT, client.metrics(MetricsRequest {})).await;
        let answer = answer.map_err(|_| unavailable("that member does not answer"))?;
        Ok(answer.map_err(|failure| unavailable(failure.message()))?.into_inner().text)
    }

    fn follow(&self, answered: usize, hint: Option<LeaderHint>) {
        match hint.filter(|hint| !hint.address.is_empty()) {
            Some(leader) => self.0.prefer(&leader.address),
            None => self.0.answered(answered),
        }
    }
}

/// Whether every member would say the same.
fn is_final(code: Code) -> bool {
    matches!(
        code,
        Code::Aborted
            | Code::ResourceExhausted
            | Code::InvalidArgument
            | Code::PermissionDenied
            | Code::Unauthenticated
    )
}

pub fn unavailable(cause: &str) -> Status {
    Status::unavailable(format!("the store is unavailable: {cause}"))
}
