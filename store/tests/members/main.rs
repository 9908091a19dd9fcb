//! Members as they really run: on loopback with mutual TLS, and with their files on this machine's disk.

mod cluster;
mod folders;
mod membership;
mod serving;
