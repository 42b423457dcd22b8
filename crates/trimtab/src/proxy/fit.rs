//! The main path: fit a request, send it, and resend it while that can recover from a refusal.

use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use hyper::Response;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue};
use trimtab_core::{Budget, Exchange, Recovery, Refusal, Request};

use super::answer::Answer;
use super::call::Call;
use super::error::{self, Error};
use super::in_flight::InFlight;
use super::intake::Reservation;
use super::relay::Relay;
use super::tap::{Owner, Tap};
use super::unfitted::Unfitted;
use super::{headers, policy};
use crate::net::Failure;
use crate::resolve::Route;
use crate::telemetry::{Ending, Held, Record};
use crate::upstream::{Head, Reply, Upstream};

/// A request that has been read.
pub(super) struct ReadRequest {
    pub(super) request: Request,
    /// The body as it came, which may be compressed.
    pub(super) received: Bytes,
    pub(super) decoded: Bytes,
    pub(super) reading_time: Duration,
    /// The memory that the request and its bodies take.
    pub(super) reservation: Reservation,
}

/// Sends one request to its upstream.
struct Sender<'a> {
    call: Call<'a>,
    upstream: &'a Upstream,
    head: Head,
    received: Bytes,
    /// The size of the decoded body, in bytes.
    size: usize,
}

/// The upstream's response to the last attempt.
struct Answered {
    response: Response<Reply>,
    answer: Answer,
    asks_usage: bool,
    first_byte: Duration,
}

impl Call<'_> {
    pub(super) async fn fit(self, read: ReadRequest) -> Result<Response<Relay>, Error> {
        let ReadRequest { request, received, decoded, reading_time, reservation } = read;
        let (app, config, uri) = (self.app, self.config, self.request.uri.clone());
        let mut route =
            Route::of(&config.settings, &request, request.model(), uri.path(), self.arrival);
        policy::amend(&mut route, self.client, &self.request.headers)?;
        let (upstream, model) = (&config.upstreams[route.index], route.model);
        let head = fitted_head(self.head_for(upstream)?);
        // Finding the window can take minutes, and a client that leaves meanwhile is counted too.
        let tally = app.metrics.tally(upstream.name(), Some(model), self.tags.client.as_deref());
        let slot = route
            .question()
            .map(|it| app.discovery.slot(upstream.url(), model, it, request.caller()));
        let found = match &slot {
            Some(slot) => Some(slot.get(upstream, model, &head.headers).await),
            None => None,
        };
        let (fitter, target) = (app.fitter(), route.target(found));
        app.store.fetch(&fitter, &request, &target).await;

        let (started, size) = (Instant::now(), decoded.len());
        let fitting = fitter.prepare(&request, target, &route.policy, SystemTime::now());
        let exchange = app.offload.run_for(size, fitting).await;
        let names = tally.hand_over();
        let Some(exchange) = exchange else {
            self.check_against_cap(upstream, Some(decoded), Unfitted::Panic).await?;
            return self.pass(upstream, vec![received].into(), Unfitted::Panic).await;
        };
        app.metrics.fitted(request.format(), reading_time + started.elapsed());
        if let Some(folder) = route.capture {
            app.capture.save(folder, exchange.conversation(), &decoded);
        }
        let record = Record::new(names, self.tags.clone(), exchange, route.prices(found));
        let in_flight = InFlight::new(app, record, slot, reservation);
        Ok(Sender { call: self, upstream, head, received, size }.drive(in_flight).await)
    }
}

fn fitted_head(mut head: Head) -> Head {
    head.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    head.headers.remove(CONTENT_LENGTH);
    head.may_repeat = true;
    head
}

impl Sender<'_> {
    async fn drive(self, mut in_flight: InFlight) -> Response<Relay> {
        if let Some(error) = self.objection(in_flight.exchange()) {
            return in_flight.fail(error);
        }
        let Answered { mut response, answer, asks_usage, first_byte } =
            match self.send(&mut in_flight).await {
                Ok(answered) => answered,
                Err(failure) => return in_flight.fail(Error::upstream(self.upstream, failure)),
            };
        in_flight.describe(response.headers_mut());
        let (app, status) = (self.call.app, response.status());
        let tap = match answer {
            Answer::Error(None)
                if status.is_success()
                    && let Some(failure) = response.body().failure() =>
            {
                in_flight.broke(failure);
                None
            }
            Answer::Error(_) => {
                in_flight
                    .end(Ending::Refused(status.as_u16()), error::answered(self.upstream, status));
                None
            }
            Answer::Stream => {
                in_flight.accepted(first_byte);
                // A stream can run for minutes, and other replicas should not wait that long for its plan.
                in_flight.publish();
                Some(Tap::stream(
                    Owner::Fitted(in_flight),
                    response.headers_mut(),
                    asks_usage,
                    Held::new(&app.metrics.open_streams),
                ))
            }
            Answer::Whole => {
                in_flight.accepted(first_byte);
                let reservation = Reservation::new(
                    &app.metrics.buffered_bytes,
                    &self.call.config.settings.limits,
                );
                let tap = Tap::whole(Owner::Fitted(in_flight), response.headers(), reservation);
                // Most short replies arrive with their head.
                if let Some(body) = response.body_mut().take_whole() {
                    tap.take_whole(body.clone());
                    return response.map(|_| Relay::Whole(Some(body)));
                }
                Some(tap)
            }
        };
        response.map(|reply| Relay::new(reply, tap, self.call.in_flight))
    }

    /// Why the request is not to be sent at all.
    fn objection(&self, exchange: &Exchange) -> Option<Error> {
        if let Some(pinned) = exchange.excess_pins() {
            let (estimate, budget) = (exchange.estimate(), exchange.budget().effective_budget);
            return Some(Error::PinsDoNotFit { pinned, estimate, budget });
        }
        if exchange.is_rejected() {
            if let Some((cap, reason)) = exchange.uncappable() {
                return Some(Error::Uncappable { cap, reason });
            }
            let Budget { window, reserve, effective_budget: budget, capped: is_capped, .. } =
                *exchange.budget();
            return Some(Error::DoesNotFit {
                estimate: exchange.estimate(),
                budget,
                window,
                reserve,
                is_capped,
            });
        }
        let (limit, is_stream) =
            (self.call.config.settings.limits.body_size, exchange.request().is_stream());
        exchange.calls_for_compaction(limit).then_some(Error::Outgrown {
            size: self.size,
            limit,
            is_stream,
        })
    }

    /// Sends until the upstream gives an answer that a resend cannot improve.
    async fn send(&self, in_flight: &mut InFlight) -> Result<Answered, Failure> {
        loop {
            let (body, mut head) = (in_flight.exchange().body(), self.head.clone());
            let pieces = if body.is_edited {
                head.headers.remove(CONTENT_ENCODING);
                body.pieces
            } else {
                vec![self.received.clone()]
            };
            let sent_at = Instant::now();
            let mut response = self.upstream.send(&head, pieces.into()).await?;
            let mut answer = Answer::of(in_flight.exchange().request(), &mut response).await;
            let first_byte = sent_at.elapsed();
            headers::remove_hop_by_hop(response.headers_mut());
            if let Answer::Error(Some(refusal)) = &answer {
                let recovery = self.recover(in_flight, refusal.clone()).await;
                if recovery.resend {
                    continue;
                }
                if recovery.is_reply && !in_flight.exchange().request().is_stream() {
                    answer = Answer::Whole;
                }
            }
            return Ok(Answered { response, answer, asks_usage: body.asks_usage, first_byte });
        }
    }

    /// Fits a copy of the exchange again, so the refused attempt is still there if fitting again
    /// panics.
    async fn recover(&self, in_flight: &mut InFlight, refusal: Refusal) -> Recovery {
        let mut exchange = in_flight.exchange().clone();
        let refit = move || (exchange.refused(&refusal), exchange);
        let Some((recovery, exchange)) = self.call.app.offload.run_for(self.size, refit).await
        else {
            return Recovery::default();
        };
        in_flight.refused(exchange, &recovery);
        recovery
    }
}
