//! A small web server for a folder, which notes each request and can be made to misbehave.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Sandbox;

#[derive(Clone, Debug)]
pub struct Asked {
    /// Decoded, with no leading slash and no query.
    pub path: String,
    pub query: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
    pub at: Instant,
}

pub enum Answer {
    Usual,
    /// A status, and perhaps header lines after it.
    Status(&'static str),
    Json(serde_json::Value),
    /// With 200, and any header lines after it.
    Body(&'static str, Vec<u8>),
    /// A status, with JSON.
    Refusal(&'static str, serde_json::Value),
    /// A byte each second, for ever.
    Drip,
    /// The usual, but hang up after this many bytes of the body.
    BreakAfter(u64),
}

type Rule = Arc<dyn Fn(&Asked) -> Answer + Send + Sync>;

pub struct WebServer {
    pub address: SocketAddr,
    shared: Arc<(Mutex<Vec<Asked>>, Mutex<Rule>)>,
}

impl WebServer {
    pub fn start(sandbox: &Sandbox, folder: &str) -> Self {
        let (listener, folder): (_, PathBuf) =
            (TcpListener::bind((sandbox.ip, 0)).unwrap(), sandbox.path(folder));
        let server = Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::new((Mutex::default(), Mutex::new(Arc::new(|_| Answer::Usual)))),
        };
        let shared = Arc::downgrade(&server.shared);
        std::thread::spawn(move || {
            while let (Ok((stream, _)), Some(shared)) = (listener.accept(), shared.upgrade()) {
                let folder = folder.clone();
                std::thread::spawn(move || {
                    let asked = read_request(&stream)?;
                    shared.0.lock().unwrap().push(asked.clone());
                    let rule = shared.1.lock().unwrap().clone();
                    respond(&stream, &folder, &asked, &rule(&asked)).ok()
                });
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    pub fn answer(&self, rule: impl Fn(&Asked) -> Answer + Send + Sync + 'static) {
        *self.shared.1.lock().unwrap() = Arc::new(rule);
    }

    /// The requests since this was last called.
    pub fn take_requests(&self) -> Vec<Asked> {
        std::mem::take(&mut self.shared.0.lock().unwrap())
    }
}

fn read_request(stream: &TcpStream) -> Option<Asked> {
    let mut reader = BufReader::new(stream);
    let mut lines = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let (target, query) = target.split_once('?').unwrap_or((&target, ""));
    let headers: HashMap<_, _> = lines
        .filter_map(|line| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned())))
        .collect();
    let mut body = String::new();
    reader
        .take(headers.get("content-length").map_or(0, |length: &String| length.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    let path = percent_encoding::percent_decode_str(&target[1..]).decode_utf8().ok()?.into();
    Some(Asked { path, query: query.into(), headers, body, at: Instant::now() })
}

fn head(mut stream: &TcpStream, status: &str, length: u64) -> io::Result<()> {
    stream.write_all(
        format!("HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n").as_bytes(),
    )
}

fn whole(mut stream: &TcpStream, status: &str, body: &[u8]) -> io::Result<()> {
    head(stream, status, body.len() as u64)?;
    stream.write_all(body)
}

fn drip(mut stream: &TcpStream) -> io::Result<()> {
    head(stream, "200 OK", 1 << 20)?;
    loop {
        stream.write_all(b" ")?;
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn respond(mut stream: &TcpStream, folder: &Path, asked: &Asked, answer: &Answer) -> io::Result<()> {
    let head = |status: &str, length: u64| head(stream, status, length);
    let (mut file, most) = match (answer, File::open(folder.join(&asked.path))) {
        (Answer::Status(status), _) => return head(status, 0),
        (Answer::Json(value), _) => return whole(stream, "200 OK", value.to_string().as_bytes()),
        (Answer::Refusal(status, value), _) => return whole(stream, status, value.to_string().as_bytes()),
        (Answer::Body(headers, body), _) => return whole(stream, &format!("200 OK{headers}"), body),
        (Answer::Drip, _) => return drip(stream),
        (_, Err(_)) => return head("404 Not Found", 0),
        (Answer::BreakAfter(most), Ok(file)) => (file, *most),
        (Answer::Usual, Ok(file)) => (file, u64::MAX),
    };
    let (size, modified) = (file.metadata()?.len(), file.metadata()?.modified()?);
    let etag = format!("\"{}\"", modified.duration_since(std::time::UNIX_EPOCH).unwrap().as_secs());
    if asked.headers.get("if-none-match") == Some(&etag) {
        return head("304 Not Modified", 0);
    }
    match asked
        .headers
        .get("range")
        .map(|range| range.trim_start_matches("bytes=").trim_end_matches('-').parse().unwrap())
    {
        Some(start) => {
            file.seek(SeekFrom::Start(start))?;
            head(
                &format!("206 Partial Content\r\ncontent-range: bytes {start}-{}/{size}", size - 1),
                size - start,
            )?;
        }
        None => head(&format!("200 OK\r\netag: {etag}"), size)?,
    }
    io::copy(&mut file.take(most), &mut stream).map(drop)
}
