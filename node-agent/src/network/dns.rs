//! The cluster's name server. It listens on loopback, where the Service rules send pods' questions.

mod zone;

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use kelpie_client::View;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::time::timeout;

pub(crate) use self::zone::DOMAIN;
use self::zone::Lookup;

/// Further forwarded questions fail at once, so that a slow resolver never delays the cluster's own names.
const MAX_FORWARDED: usize = 512;
/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 128;
const FORWARD_TIMEOUT: Duration = Duration::from_secs(2);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_DATAGRAM_BYTES: usize = 4096;
/// Accepting fails when descriptors run out; trying again at once would spin.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub struct Ports {
    pub udp: u16,
    pub tcp: u16,
}

#[derive(Clone, Copy, PartialEq)]
enum Transport {
    Udp,
    Tcp,
}

pub struct Server {
    udp: UdpSocket,
    tcp: TcpListener,
    views: watch::Receiver<View>,
    resolvers: Vec<SocketAddr>,
    forwarding: Arc<tokio::sync::Semaphore>,
}

impl Server {
    pub async fn bind(views: watch::Receiver<View>, resolvers: Vec<SocketAddr>) -> io::Result<Self> {
        let any_port = (Ipv4Addr::LOCALHOST, 0);
        let (udp, tcp) = (UdpSocket::bind(any_port).await?, TcpListener::bind(any_port).await?);
        Ok(Self { udp, tcp, views, resolvers, forwarding: tokio::sync::Semaphore::new(MAX_FORWARDED).into() })
    }

    pub fn ports(&self) -> io::Result<Ports> {
        Ok(Ports { udp: self.udp.local_addr()?.port(), tcp: self.tcp.local_addr()?.port() })
    }

    pub async fn serve(&self) -> Infallible {
        let (mut questions, mut connections) = (FuturesUnordered::new(), FuturesUnordered::new());
        let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
        loop {
            tokio::select! {
                // Answering before reading is what bounds the questions that are not being forwarded.
                biased;
                Some(()) = questions.next() => {}
                Some(_) = connections.next() => {}
                accepted = self.tcp.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => connections.push(self.converse(stream)),
                    Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
                },
                received = self.udp.recv_from(&mut buffer) => {
                    questions.extend(received.ok().map(|(length, asker)| self.reply(buffer[..length].to_vec(), asker)));
                }
            }
        }
    }

    async fn reply(&self, question: Vec<u8>, asker: SocketAddr) {
        if let Some(answer) = self.answer(&question, Transport::Udp).await {
            // The asker tries again if this is lost.
            let _ = self.udp.send_to(&answer, asker).await;
        }
    }

    async fn converse(&self, mut stream: TcpStream) -> io::Result<()> {
        loop {
            let question = timeout(IDLE_TIMEOUT, read_framed(&mut stream)).await??;
            let answer = self.answer(&question, Transport::Tcp).await.ok_or(io::ErrorKind::InvalidData)?;
            timeout(IDLE_TIMEOUT, write_framed(&mut stream, &answer)).await??;
        }
    }

    /// `None` for what is not a question.
    async fn answer(&self, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let question = Message::from_vec(bytes).ok().filter(|it| it.metadata.message_type == MessageType::Query)?;
        let mut answer = Message::response(question.metadata.id, question.metadata.op_code);
        answer.metadata.recursion_desired = question.metadata.recursion_desired;
        answer.metadata.recursion_available = true;
        answer.queries.clone_from(&question.queries);
        answer.metadata.response_code = match (question.metadata.op_code, question.queries.as_slice()) {
            (OpCode::Query, [query]) => {
                let found = zone::look_up(&self.views.borrow(), query);
                match found {
                    Lookup::Foreign if self.resolvers.is_empty() => ResponseCode::Refused,
                    Lookup::Foreign => match self.forward(bytes, transport).await {
                        Some(relayed) => return Some(relayed),
                        None => ResponseCode::ServFail,
                    },
                    Lookup::NoSuchName => ResponseCode::NXDomain,
                    Lookup::Found { records, continues_at } => {
                        answer.answers = records;
                        if let Some(name) = continues_at {
                            answer.answers.extend(self.resolve(Query::query(name, query.query_type)).await);
                        }
                        ResponseCode::NoError
                    }
                }
            }
            (OpCode::Query, _) => ResponseCode::FormErr,
            _ => ResponseCode::NotImp,
        };
        answer.metadata.authoritative =
            matches!(answer.metadata.response_code, ResponseCode::NoError | ResponseCode::NXDomain);
        if answer.metadata.authoritative && answer.answers.is_empty() {
            answer.authorities.push(zone::start_of_authority());
        }
        let room = if transport == Transport::Udp {
            usize::from(question.max_payload()).min(MAX_DATAGRAM_BYTES)
        } else {
            usize::MAX
        };
        answer.to_vec().ok().filter(|encoded| encoded.len() <= room).or_else(|| answer.truncate().to_vec().ok())
    }

    /// Follows an alias out of the cluster, since the resolvers in pods do not.
    async fn resolve(&self, query: Query) -> Vec<hickory_proto::rr::Record> {
        let mut question = Message::query();
        question.metadata.recursion_desired = true;
        question.add_query(query);
        let answer = async { Message::from_vec(&self.forward(&question.to_vec().ok()?, Transport::Udp).await?).ok() };
        answer.await.map(|answer| answer.answers).unwrap_or_default()
    }

    async fn forward(&self, question: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let _slot = self.forwarding.try_acquire().ok()?;
        for resolver in &self.resolvers {
            if let Ok(Ok(answer)) = timeout(FORWARD_TIMEOUT, exchange(*resolver, question, transport)).await {
                return Some(answer);
            }
        }
        None
    }
}

async fn exchange(resolver: SocketAddr, question: &[u8], transport: Transport) -> io::Result<Vec<u8>> {
    if transport == Transport::Tcp {
        let mut stream = TcpStream::connect(resolver).await?;
        write_framed(&mut stream, question).await?;
        return read_framed(&mut stream).await;
    }
    // A fresh port for each question makes an answer hard to forge.
    let any: std::net::IpAddr =
        if resolver.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(resolver).await?;
    socket.send(question).await?;
    let mut answer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let length = socket.recv(&mut answer).await?;
        if answer[..length].get(..2) == question.get(..2) {
            return Ok(answer[..length].to_vec());
        }
    }
}

async fn read_framed(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_framed(stream: &mut TcpStream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), message].concat()).await
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::{Name, RecordType};
    use kelpie_api::kinds;
    use kelpie_client::testing::Model;
    use serde_json::json;

    use super::*;

    async fn start(model: &Model, resolvers: Vec<SocketAddr>) -> Ports {
        let server = Server::bind(watch::channel(model.view().clone()).1, resolvers).await.unwrap();
        let ports = server.ports().unwrap();
        tokio::spawn(async move { server.serve().await });
        ports
    }

    async fn ask(ports: Ports, name: &str, transport: Transport) -> Message {
        let mut question = Message::query();
        question.add_query(Query::query(Name::from_ascii(name).unwrap(), RecordType::A));
        let port = if transport == Transport::Udp { ports.udp } else { ports.tcp };
        let answer = exchange((Ipv4Addr::LOCALHOST, port).into(), &question.to_vec().unwrap(), transport).await;
        Message::from_vec(&answer.unwrap()).unwrap()
    }

    #[tokio::test]
    async fn an_answer_too_large_for_a_datagram_is_whole_over_tcp() {
        let mut model = Model::default();
        model.create(&kinds::SERVICE, json!({"metadata": {"name": "db"}, "spec": {"clusterIP": "None"}}));
        let endpoints: Vec<_> = (0..100).map(|index| json!({"addresses": [format!("10.0.0.{index}")]})).collect();
        let metadata = json!({"name": "db-1", "labels": {"kubernetes.io/service-name": "db"}});
        model.create(&kinds::ENDPOINT_SLICE, json!({"metadata": metadata, "endpoints": endpoints}));
        let ports = start(&model, vec![]).await;

        let noise = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        noise.send_to(&[0xff; 7], (Ipv4Addr::LOCALHOST, ports.udp)).await.unwrap();
        assert!(ask(ports, "db.default.svc.cluster.local.", Transport::Udp).await.metadata.truncation);
        assert_eq!(ask(ports, "db.default.svc.cluster.local.", Transport::Tcp).await.answers.len(), 100);
        assert_eq!(ask(ports, "example.test.", Transport::Udp).await.metadata.response_code, ResponseCode::Refused);
    }

    #[tokio::test]
    async fn other_names_go_to_the_first_resolver_that_answers() {
        let resolver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let silent = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let resolvers = vec![silent.local_addr().unwrap(), resolver.local_addr().unwrap()];
        tokio::spawn(async move {
            let mut buffer = [0; 512];
            while let Ok((length, asker)) = resolver.recv_from(&mut buffer).await {
                let mut answer = Message::from_vec(&buffer[..length]).unwrap().into_response();
                let address = hickory_proto::rr::RData::A(Ipv4Addr::new(127, 0, 0, 9).into());
                answer.answers.push(hickory_proto::rr::Record::from_rdata(answer.queries[0].name.clone(), 1, address));
                resolver.send_to(&answer.to_vec().unwrap(), asker).await.unwrap();
            }
        });
        let mut model = Model::default();
        model.create(&kinds::SERVICE, json!({"metadata": {"name": "alias"}, "spec": {"externalName": "example.test"}}));
        let ports = start(&model, resolvers).await;
        let names = ["example.test.", "alias.default.svc.cluster.local."];
        let answers = futures_util::future::join_all(names.map(|name| ask(ports, name, Transport::Udp))).await;
        let data = |answer: &Message| answer.answers.iter().map(|record| record.data.to_string()).collect::<Vec<_>>();
        assert_eq!(
            answers.iter().map(data).collect::<Vec<_>>(),
            [vec!["127.0.0.9"], vec!["example.test.", "127.0.0.9"]]
        );
    }
}
