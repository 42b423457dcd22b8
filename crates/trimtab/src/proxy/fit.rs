//! The main path: fit a request, send it, and resend it while a refusal can be mended.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use hyper::Response;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue};
use trimtab_core::{Budget, Event, Exchange, Recovery, Request, Usage};

use super::answer::Answer;
use super::coding::Coding;
use super::intake::Reservation;
use super::job::Job;
use super::learn::Learner;
use super::tap::Tap;
use super::{Call, Error, MAX_INLINE, Relay, batch, headers};
use crate::discovery::Slot;
use crate::net::Failure;
use crate::resolve::Route;
use crate::telemetry::{Ending, Held, Origin, Outcome, RequestId, Tally};
use crate::upstream::{Head, Reply, Upstream};

/// A request that has been read.
pub(super) struct Read<'a> {
    pub(super) request: &'a Request,
    /// Still compressed, if it came so.
    pub(super) received: Bytes,
    pub(super) decoded: Bytes,
    pub(super) reading_time: Duration,
}

/// One request on its way.
struct Trip<'a> {
    call: Call<'a>,
    upstream: &'a Upstream,
    read: Read<'a>,
    head: Head,
    origin: Origin,
    slot: Option<Slot>,
    tally: Tally<'a>,
    /// The last that it has met.
    overflow: Option<Box<Event>>,
}

/// The last attempt, and the upstream's response to it.
struct Sent {
    response: Response<Reply>,
    answer: Answer,
    asks_usage: bool,
    first_byte: Duration,
}

impl Call<'_> {
    pub(super) async fn fit(mut self, read: Read<'_>) -> Result<Response<Relay>, Error> {
        let (app, config, uri) = (self.app, self.config, self.request.uri.clone());
        let mut route = Route::of(
            &config.settings,
            read.request,
            read.request.model(),
            uri.path(),
            self.arrival,
        );
        headers::amend(&mut route, &self.request.headers)?;
        let (upstream, model) = (&config.upstreams[route.index], route.model);
        let mut head = self.take_head(upstream)?;
        head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        head.headers.remove(CONTENT_LENGTH);
        head.may_repeat = true;
        let tally = app.metrics.tally(upstream.name(), Some(model));
        app.metrics.fitted(read.request.format());

        let slot = route
            .question()
            .map(|it| app.discovery.slot(upstream.url(), model, it, read.request.caller()));
        let found = match &slot {
            Some(slot) => Some(slot.get(upstream, model, &head.headers).await),
            None => None,
        };
        let (fitter, target) = (app.fitter(), route.target(found));
        app.store.fetch(&fitter, read.request, &target).await;
        let started = Instant::now();
        let (request, policy, now) = (read.request, &*route.policy, SystemTime::now());
        let offload = (read.decoded.len() > MAX_INLINE).then_some(&app.offload);
        let job = Job { fitter: &fitter, request, target, policy, now, offload };
        let mut exchange = job.fit().await;
        let origin = Origin {
            request_id: RequestId::new(),
            conversation: exchange.conversation(),
            names: tally.names(),
        };
        route
            .capture
            .iter()
            .for_each(|folder| app.capture.save(folder, origin.conversation, &read.decoded));
        let (size, limit) = (read.decoded.len(), config.settings.limits.body_size);
        let mut trip =
            Trip { call: self, upstream, read, head, origin, slot, tally, overflow: None };
        if exchange.is_rejected() {
            return Ok(trip.reject(&exchange));
        }
        if exchange.calls_for_compaction(limit) {
            let error = Error::Outgrown { size, limit, is_stream: request.is_stream() };
            return Ok(trip.fail(&exchange, Outcome::Rejected, error));
        }
        Ok(match trip.send(&job, &mut exchange, started).await {
            Ok(Sent { answer: Answer::Error(_), response, .. }) => {
                trip.relay_error(&exchange, response)
            }
            Ok(sent) => trip.deliver(exchange, sent),
            Err(failure) => {
                trip.fail(&exchange, Outcome::Failed, Error::upstream(upstream, failure))
            }
        })
    }
}

impl Trip<'_> {
    /// Sends until the upstream gives an answer that no resend can better.
    async fn send<'a>(
        &mut self,
        job: &Job<'a>,
        exchange: &mut Exchange<'a>,
        started: Instant,
    ) -> Result<Sent, Failure> {
        loop {
            let (pieces, mut head, asks_usage) = self.outgoing(exchange);
            if exchange.resends() == 0 {
                self.call.app.metrics.overhead(self.read.reading_time + started.elapsed());
            }
            batch::join().await;
            let sent_at = Instant::now();
            let head = head.as_deref_mut().unwrap_or(&mut self.head);
            let mut response = self.upstream.send(head, pieces.into()).await?;
            let mut answer = Answer::of(self.read.request, &mut response).await;
            let first_byte = sent_at.elapsed();
            headers::remove_hop_by_hop(response.headers_mut());
            if let Answer::Error(Some(refusal)) = &answer {
                // Boxed, so that the many requests that are not refused need no room for it.
                let recovery = Box::pin(job.refused(exchange, refusal)).await;
                self.note(&recovery);
                match recovery {
                    Recovery { resend: true, .. } => continue,
                    Recovery { is_reply: true, .. } if !self.read.request.is_stream() => {
                        answer = Answer::Whole
                    }
                    _ => {}
                }
            }
            return Ok(Sent { response, answer, asks_usage, first_byte });
        }
    }

    /// The body to send, a head for it if the usual one does not describe it, and whether it asks for usage.
    fn outgoing(&self, exchange: &Exchange) -> (Vec<Bytes>, Option<Box<Head>>, bool) {
        let body = exchange.body();
        if !body.is_edited {
            return (vec![self.read.received.clone()], None, false);
        }
        let head = self.head.headers.contains_key(CONTENT_ENCODING).then(|| {
            let mut head = Box::new(self.head.clone());
            head.headers.remove(CONTENT_ENCODING);
            head
        });
        (body.pieces, head, body.asks_usage)
    }

    fn note(&mut self, recovery: &Recovery) {
        if let Some(event) = &recovery.event {
            self.overflow = Some(Box::new(event.clone()));
            self.call.app.events.emit(&self.origin, event);
            self.slot.iter().for_each(Slot::refresh_soon);
        }
        self.tally.refusal_sample = recovery.sample.or(self.tally.refusal_sample);
    }

    fn deliver(mut self, exchange: Exchange, sent: Sent) -> Response<Relay> {
        let Sent { mut response, answer, asks_usage, first_byte } = sent;
        let is_stream = matches!(answer, Answer::Stream);
        let (app, format) = (self.call.app, self.read.request.format());
        self.report(&exchange, Ending::Served, &mut response);
        let series = self.tally.delivered(
            &exchange,
            self.origin.request_id,
            first_byte,
            self.overflow.is_some(),
        );
        let estimate = exchange.estimate();
        let is_cut = !exchange.cuts().is_empty();
        let footprint = app.store.is_shared().then(|| exchange.footprint());
        let delivery = exchange.delivered();
        // A stream can run for minutes, and other replicas should not wait that long for its plan.
        footprint.iter().filter(|_| is_stream).for_each(|footprint| app.store.publish(footprint));
        series.announced(&delivery, is_cut);
        delivery.events.iter().for_each(|event| app.events.emit(&self.origin, event));

        let Self { origin, slot, call, read, .. } = self;
        let learner = Learner {
            app: Arc::clone(app),
            series,
            origin,
            slot,
            estimate,
            caller: read.request.caller(),
            receipt: delivery.receipt,
            footprint,
        };
        // Most short replies arrive with their head, and then there is nothing to watch.
        if !is_stream
            && Coding::of(response.headers()) == Coding::Identity
            && let Some(body) = response.body_mut().take_whole()
        {
            learner.learn(Usage::of_reply(format, &body).as_ref());
            return response.map(|_| Relay::Whole(Some(body)));
        }
        let tap = if is_stream {
            Tap::stream(
                learner,
                format,
                response.headers_mut(),
                asks_usage,
                Held::new(&app.metrics.open_streams),
            )
        } else {
            let reservation =
                Reservation::new(&app.metrics.buffered_bytes, &call.config.settings.limits);
            Tap::whole(learner, format, response.headers(), reservation)
        };
        response.map(|reply| Relay::new(reply, Some(tap), call.in_flight))
    }

    fn relay_error(
        mut self,
        exchange: &Exchange,
        mut response: Response<Reply>,
    ) -> Response<Relay> {
        self.tally.failed(Outcome::UpstreamError, self.overflow.is_some());
        let cause = super::error::answered(self.upstream, response.status());
        self.call.app.journal.failed(Some(self.origin.request_id), cause);
        self.report(exchange, Ending::Refused(response.status().as_u16()), &mut response);
        response.map(|reply| Relay::new(reply, None, self.call.in_flight))
    }

    fn reject(self, exchange: &Exchange) -> Response<Relay> {
        let Budget { window, reserve, effective_budget: budget, .. } = *exchange.budget();
        let error = Error::DoesNotFit { estimate: exchange.estimate(), budget, window, reserve };
        self.fail(exchange, Outcome::Rejected, error)
    }

    fn fail(mut self, exchange: &Exchange, outcome: Outcome, error: Error) -> Response<Relay> {
        self.tally.failed(outcome, self.overflow.is_some());
        let ending = Ending::Failed(error.code());
        let mut response = super::refuse(
            self.call.app,
            self.read.request.format(),
            error,
            Some(self.origin.request_id),
        );
        self.report(exchange, ending, &mut response);
        response
    }

    fn report<B>(&self, exchange: &Exchange, ending: Ending, response: &mut Response<B>) {
        self.call.app.journal.record(
            &self.origin,
            self.read.request,
            exchange,
            ending,
            self.overflow.as_deref(),
        );
        headers::report(response.headers_mut(), self.origin.request_id, exchange);
    }
}
