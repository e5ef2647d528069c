//! HTTP as a collection needs it: which failures are transient, and picking up in the middle of a file.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use beckon_link::error::{ErrorKind, LinkError};
use beckon_proto::Timestamp;
use beckon_sys::{tls, wall_clock};
use flate2::read::MultiGzDecoder;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::StatusCode;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{CONTENT_ENCODING, CONTENT_RANGE, DATE, HeaderName, RANGE, RETRY_AFTER};
use reqwest::redirect::Policy;
use url::Url;

use super::download::{Stream, Wanted};
use super::failure::{Transient, mark_transient};
use super::progress::Progress;

/// For the answer to begin, and then for each read.
const STALL_LIMIT: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// For an answer that is not a file, and so cannot be resumed.
const ANSWER_LIMIT: Duration = Duration::from_mins(10);

pub fn client(redirects: Policy) -> Result<Client> {
    // Even a plain address may lead to a secure one.
    let builder = Client::builder().tls_backend_preconfigured(tls::trusting_config()?).redirect(redirects);
    Ok(builder
        .user_agent(concat!("beckon-agent/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(STALL_LIMIT / 3)
        .timeout(STALL_LIMIT)
        .build()?)
}

/// An error never holds the URL, which may be signed.
pub fn send(request: RequestBuilder) -> Result<Response> {
    request.send().map_err(|error| {
        let target = error.url().and_then(|url| url.as_str().parse().ok());
        let is_proxied =
            error.is_connect() && target.is_some_and(|uri| Matcher::from_env().intercept(&uri).is_some());
        let otherwise = if !error.is_timeout() {
            ErrorKind::Closed
        } else if error.is_connect() {
            ErrorKind::TimedOut
        } else {
            ErrorKind::Silence
        };
        let error = anyhow::Error::from(error.without_url());
        let kind = LinkError::of(&error, otherwise).kind;
        let kind = if is_proxied && kind != ErrorKind::Tls { ErrorKind::Proxy } else { kind };
        mark_transient(kind.because(error.root_cause()))
    })
}

pub fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

fn parse_date(text: &str) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(text)
        .ok()
        .map(|time| Timestamp(time.as_millisecond()))
}

pub fn server_time(response: &Response) -> Option<Timestamp> {
    parse_date(header(response, DATE)?)
}

/// Any status is transient: even a 404 is what an unfinished upload looks like.
pub fn refusal(response: &Response) -> anyhow::Error {
    // A date is judged by the server's clock, since the device's may be wrong.
    let until = |date| Some(parse_date(date)?.since(server_time(response).unwrap_or_else(wall_clock)));
    let wait = header(response, RETRY_AFTER)
        .and_then(|text| text.trim().parse().ok().map(Duration::from_secs).or_else(|| until(text)));
    let retry_after = wait.map(|wait| wait.min(MAX_RETRY_AFTER));
    let cause = ErrorKind::HttpStatus.because(format_args!("the server answered {}", response.status()));
    Transient { cause, retry_after }.into()
}

fn is_gzipped(response: &Response) -> bool {
    header(response, CONTENT_ENCODING).is_some_and(|coding| coding.to_ascii_lowercase().ends_with("gzip"))
}

/// An empty piece is the end.
fn pieces(response: Response, unzips: bool) -> impl FnMut() -> Result<Vec<u8>> {
    let mut body: Box<dyn Read> =
        if unzips { Box::new(MultiGzDecoder::new(response)) } else { Box::new(response) };
    move || {
        let mut piece = vec![0; 64 * 1024];
        let length = body
            .read(&mut piece)
            .map_err(|_| mark_transient(ErrorKind::Closed.because("the answer broke off")))?;
        piece.truncate(length);
        Ok(piece)
    }
}

pub fn read_all(response: Response, limit: u64) -> Result<Vec<u8>> {
    let unzips = is_gzipped(&response);
    let mut next_piece = pieces(response, unzips);
    let mut bytes = Vec::new();
    let started = Instant::now();
    let mut progress = Progress::start();
    while let piece = next_piece()?
        && !piece.is_empty()
    {
        progress.note(piece.len())?;
        bytes.extend(piece);
        ensure!(bytes.len() as u64 <= limit, "the answer is over the limit of {limit} bytes");
        ensure!(
            started.elapsed() < ANSWER_LIMIT,
            ErrorKind::Silence.because("the answer took over ten minutes")
        );
    }
    Ok(bytes)
}

/// A file from `offset` on or, if the server will not do that, from its start.
pub fn open<'a, T>(client: &Client, url: &Url, file: &Wanted<T>, offset: u64) -> Result<Stream<'a>> {
    let request = client.get(url.clone());
    let response =
        send(if offset > 0 { request.header(RANGE, format!("bytes={offset}-")) } else { request })?;
    // Some servers call a file that is itself an archive gzipped. Then the bytes are wanted as they come.
    let is_archive = [".gz", ".tgz", ".svgz"].iter().any(|suffix| file.name.as_str().ends_with(suffix));
    let comes_as_it_is = is_archive
        && response.content_length().is_none_or(|length| length == file.size || length + offset == file.size);
    let unzips = is_gzipped(&response) && !comes_as_it_is;
    let begins_there =
        header(&response, CONTENT_RANGE).is_some_and(|range| range.starts_with(&format!("bytes {offset}-")));
    let start = match response.status() {
        StatusCode::OK => 0,
        StatusCode::PARTIAL_CONTENT if begins_there && !unzips => offset,
        StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE if offset > 0 => {
            return open(client, url, file, 0);
        }
        _ => return Err(refusal(&response)),
    };
    Ok(Stream { start, next_piece: Box::new(pieces(response, unzips)) })
}
