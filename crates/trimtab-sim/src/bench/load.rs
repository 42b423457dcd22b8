//! Sends one case's requests to the contenders, and measures.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use hyper::HeaderMap;

use super::backend::{BYTES_PER_TOKEN, PACE, STREAM_EVENTS};
use super::contender::{API_KEY, Contender, ROOMY};
use super::workload::{Material, Talk};
use crate::http::Client;
use crate::upstream::Api;

/// Contenders alternate after about this many, so that a slow moment of the machine falls on all.
const REQUESTS_AT_ONCE: usize = 512;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Growing,
    Trimmed,
    /// A trimmed chat, in which each question is about something that was dropped.
    Recalling,
    Unseen,
    /// Never seen, and so cut anew.
    Cut,
    Stream,
}

impl Shape {
    fn is_trimmed(self) -> bool {
        matches!(self, Self::Trimmed | Self::Recalling | Self::Cut)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub(super) shape: Shape,
    pub(super) size: usize,
    pub(super) conversations: usize,
    pub(super) rounds: usize,
}

impl Case {
    /// A trimmed conversation is about twice its window.
    pub(super) fn window(self) -> String {
        if self.shape.is_trimmed() {
            (self.size / BYTES_PER_TOKEN / 2).to_string()
        } else {
            ROOMY.into()
        }
    }
}

#[derive(Default)]
pub(super) struct Measures {
    pub(super) cpu_seconds: f64,
    pub(super) wall_seconds: f64,
    pub(super) latencies: Vec<f64>,
}

impl Measures {
    pub(super) fn cpu_per_request(&self) -> f64 {
        self.cpu_seconds / self.latencies.len() as f64
    }

    pub(super) fn requests_per_second(&self) -> f64 {
        self.latencies.len() as f64 / self.wall_seconds
    }
}

pub(super) struct Load<'a> {
    pub(super) material: &'a Material,
    pub(super) api: Api,
    pub(super) client: Client,
    pub(super) connections: usize,
    /// How many requests have carried a recall.
    pub(super) recalling: Cell<usize>,
}

/// One case's conversations with one contender.
struct Run<'a> {
    load: &'a Load<'a>,
    case: Case,
    url: String,
    history: Bytes,
    /// With how many requests each has sent, fewest first.
    talks: RefCell<VecDeque<(Talk, usize)>>,
}

impl Run<'_> {
    /// Sends until every conversation has sent so many requests, and returns their latencies.
    async fn send_up_to(&self, requests: usize) -> Result<Vec<f64>> {
        let Self { load, case, url, history, talks } = self;
        let work = async || {
            let mut latencies = Vec::new();
            loop {
                let next = talks.borrow_mut().pop_front_if(|(_, sent)| *sent < requests);
                let Some((mut talk, sent)) = next else { return anyhow::Ok(latencies) };
                if matches!(case.shape, Shape::Unseen | Shape::Cut) {
                    talk = load.talk(*case, history);
                }
                load.material.grow(&mut talk, case.shape == Shape::Recalling);
                latencies.push(load.send(url, &talk, case.shape).await?);
                let mut talks = talks.borrow_mut();
                let place = talks.partition_point(|(_, other)| *other <= sent + 1);
                talks.insert(place, (talk, sent + 1));
            }
        };
        Ok(try_join_all((0..load.connections).map(|_| work())).await?.concat())
    }
}

impl Load<'_> {
    /// Gives each contender conversations of its own. Their first requests are not measured.
    pub(super) async fn run(
        &self,
        case: Case,
        entries: &mut [(Contender, Measures)],
    ) -> Result<()> {
        let history = match case.shape {
            Shape::Recalling => self.material.chat(case.size),
            _ => self.material.history(case.size),
        };
        self.recalling.set(0);
        let mut runs = Vec::new();
        for (contender, _) in &*entries {
            let talks = (0..case.conversations).map(|_| (self.talk(case, &history), 0)).collect();
            let (url, history) = (format!("{}{}", contender.url, self.api.path()), history.clone());
            let run = Run { load: self, case, url, history, talks: RefCell::new(talks) };
            run.send_up_to(1).await?;
            runs.push((run, contender.cpu_seconds()?));
        }
        let rounds_at_once = (REQUESTS_AT_ONCE / case.conversations).max(1);
        for done in (0..case.rounds).step_by(rounds_at_once) {
            for ((run, _), (_, measures)) in runs.iter().zip(&mut *entries) {
                let (rounds, started) = (case.rounds.min(done + rounds_at_once), Instant::now());
                measures.latencies.extend(run.send_up_to(1 + rounds).await?);
                measures.wall_seconds += started.elapsed().as_secs_f64();
            }
        }
        for ((_, cpu_before), (contender, measures)) in runs.iter().zip(entries) {
            measures.cpu_seconds += contender.cpu_seconds()? - cpu_before;
        }
        let recalls_enough = 2 * self.recalling.get() > case.conversations * case.rounds;
        ensure!(
            recalls_enough || case.shape != Shape::Recalling,
            "few requests recalled in chats of {} bytes",
            case.size
        );
        Ok(())
    }

    fn talk(&self, case: Case, history: &Bytes) -> Talk {
        self.material.talk("bench", history, case.shape == Shape::Stream)
    }

    pub(super) async fn send(&self, url: &str, talk: &Talk, shape: Shape) -> Result<f64> {
        let (latency, headers) = self.post(url, talk.body(), shape == Shape::Stream).await?;
        // A case must be what its name says.
        let has = |name: &str| headers.get(format!("x-trimtab-{name}")).is_some_and(|it| it != "0");
        if has("budget") {
            ensure!(
                (has("dropped") || has("cleared")) == shape.is_trimmed(),
                "a request was cut when it should not be, or the reverse"
            );
            self.recalling.set(self.recalling.get() + usize::from(has("recalled")));
        }
        Ok(latency)
    }

    pub(super) async fn post(
        &self,
        url: &str,
        body: Vec<Bytes>,
        is_stream: bool,
    ) -> Result<(f64, HeaderMap)> {
        let (credential, pace) = (format!("Bearer {}", *API_KEY), format!("{STREAM_EVENTS},0"));
        let headers = [("authorization", credential.as_str()), (PACE, &pace)];
        let started = Instant::now();
        let response = self.client.begin(url, &headers[..=usize::from(is_stream)], body).await?;
        ensure!(response.status() == 200, "{url} answered {}", response.status());
        let (head, mut body) = response.into_parts();
        while body.frame().await.transpose()?.is_some() {}
        Ok((started.elapsed().as_secs_f64(), head.headers))
    }
}
