//! What OpenAI's two formats share.

use serde_json::json;

use super::Sign;
use crate::base::json::Cursor;

pub(super) fn sign(json: &[u8]) -> Sign {
    let mut sign = Sign::Reply;
    let read = Cursor::new(json).members(|cursor, key| {
        match key {
            b"error" if cursor.clone().is_set()? => sign = Sign::Error,
            b"type" | b"object" if sign == Sign::Reply => match cursor.clone().word()? {
                b"error" | b"response.failed" => sign = Sign::Error,
                b"response.created" | b"response.queued" | b"response.in_progress" => {
                    sign = Sign::Preamble;
                }
                // Keep-alives and notices go by many names.
                kind if key == b"type" && !is_output(kind) => sign = Sign::Preamble,
                _ => {}
            },
            b"choices" | b"response" | b"incomplete_details" if is_full(cursor.clone()) => {
                sign = Sign::Full;
            }
            _ => {}
        }
        cursor.skip()
    });
    read.map_or(Sign::Reply, |()| sign)
}

fn is_output(kind: &[u8]) -> bool {
    kind.starts_with(b"response.") && !kind.ends_with(b"alive")
}

fn is_full(mut value: Cursor) -> bool {
    if value.peek() == b'[' {
        return value.any(|choice| choice.clone().peek() == b'{' && is_full(choice.clone()));
    }
    let mut is_found = false;
    let read = value.members(|cursor, key| {
        is_found |= match key {
            b"finish_reason" | b"native_finish_reason" | b"reason" => {
                says_window_is_full(cursor.clone().word()?)
            }
            b"incomplete_details" => cursor
                .member("reason")
                .is_some_and(|mut reason| reason.word().is_ok_and(says_window_is_full)),
            _ => false,
        };
        cursor.skip()
    });
    read.is_ok() && is_found
}

pub(super) fn says_window_is_full(reason: &[u8]) -> bool {
    reason.ends_with(b"context_window_exceeded") || reason.ends_with(b"context_length_exceeded")
}

pub(super) fn error_body(status: u16, code: &str, message: &str) -> String {
    let kind = if status >= 500 { "server_error" } else { "invalid_request_error" };
    let param = (code == "context_length_exceeded").then_some("messages");
    json!({"error": {"message": message, "type": kind, "param": param, "code": code}}).to_string()
}
