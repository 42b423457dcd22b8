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
                _ => {}
            },
            _ => {}
        }
        cursor.skip()
    });
    read.map_or(Sign::Reply, |()| sign)
}

pub(super) fn error_body(status: u16, code: &str, message: &str) -> String {
    let kind = if status >= 500 { "server_error" } else { "invalid_request_error" };
    let param = (code == "context_length_exceeded").then_some("messages");
    json!({"error": {"message": message, "type": kind, "param": param, "code": code}}).to_string()
}
