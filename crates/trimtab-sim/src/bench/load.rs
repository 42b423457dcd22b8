//! Sends one case's requests to one contender, and measures.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use http_body_util::BodyExt;

use super::backend::{PACE, STREAM_EVENTS};
use super::contender::Contender;
use super::workload::{Material, Talk};
use crate::http::Client;
use crate::upstream::Api;

pub(super) const CONNECTIONS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Growing,
    Trimmed,
    Unseen,
    Stream,
}

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub(super) shape: Shape,
    pub(super) size: usize,
    pub(super) conversations: usize,
    pub(super) rounds: usize,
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
}

impl Load<'_> {
    /// Each conversation's first request is sent but not measured.
    pub(super) async fn run(
        &self,
        case: Case,
        contender: &Contender,
        measures: &mut Measures,
    ) -> Result<()> {
        let history = self.material.history(case.size);
        let fresh = || self.material.talk("bench", &history, case.shape == Shape::Stream);
        let talks =
            RefCell::new((0..case.conversations).map(|_| (fresh(), 0)).collect::<VecDeque<_>>());
        let url = format!("{}{}", contender.url, self.api.path());
        let work = async |rounds: usize| {
            let mut latencies = Vec::new();
            loop {
                let next = talks.borrow_mut().pop_front_if(|(_, sent)| *sent < rounds);
                let Some((mut talk, sent)) = next else { return anyhow::Ok(latencies) };
                if case.shape == Shape::Unseen {
                    talk = fresh();
                }
                self.material.grow(&mut talk);
                latencies.push(self.send(&url, &talk, case.shape).await?);
                // Finished conversations go to the back, and the others before them.
                let mut talks = talks.borrow_mut();
                let place = talks.partition_point(|(_, other)| *other <= sent + 1);
                talks.insert(place, (talk, sent + 1));
            }
        };
        try_join_all((0..CONNECTIONS).map(|_| work(1))).await?;
        let (cpu, started) = (contender.cpu_seconds()?, Instant::now());
        let latencies = try_join_all((0..CONNECTIONS).map(|_| work(1 + case.rounds))).await?;
        measures.wall_seconds += started.elapsed().as_secs_f64();
        measures.cpu_seconds += contender.cpu_seconds()? - cpu;
        measures.latencies.extend(latencies.into_iter().flatten());
        Ok(())
    }

    pub(super) async fn send(&self, url: &str, talk: &Talk, shape: Shape) -> Result<f64> {
        let (body, pace) = (talk.body(), format!("{STREAM_EVENTS},0"));
        let headers = [("authorization", "Bearer bench"), (PACE, &pace)];
        let started = Instant::now();
        let response = self
            .client
            .begin(url, &headers[..if shape == Shape::Stream { 2 } else { 1 }], body)
            .await?;
        ensure!(response.status() == 200, "{url} answered {}", response.status());
        // A case must be what its name says.
        let header = |name: &str| response.headers().get(format!("x-trimtab-{name}"));
        if header("budget").is_some() {
            let is_cut = ["dropped", "cleared"]
                .iter()
                .any(|rung| header(rung).is_some_and(|count| count != "0"));
            ensure!(
                is_cut == (shape == Shape::Trimmed),
                "a request was cut when it should not be, or the reverse"
            );
        }
        let mut body = response.into_body();
        while body.frame().await.transpose()?.is_some() {}
        Ok(started.elapsed().as_secs_f64())
    }
}
