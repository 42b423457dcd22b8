//! The real binary, over sockets.

mod admin;
mod capture;
mod corpus;
mod credentials;
mod discovery;
mod docs;
mod explain;
mod faults;
mod formats;
mod framing;
mod limits;
mod passing;
mod recovery;
mod released;
mod replay;
mod replicas;
mod running;
mod saved;
mod security;
mod settings;
mod state;
mod support;
mod tls;
mod transparency;
mod trimming;
