//! A TCP connection, perhaps under TLS, that knows how far its bytes have got.

use std::borrow::Cow;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use mio::net::TcpStream;
use rustls::ServerConnection;

/// Every byte has an offset in the stream, and [`Self::acknowledged`] ≤ [`Self::handed_to_kernel`] ≤
/// [`Self::end`]. A byte past `handed_to_kernel` has certainly not left this machine.
///
/// To write, append to `out` and [`Self::flush`]. To read, [`Self::read`] and then [`Self::decrypt`].
pub struct TrackedStream {
    stream: TcpStream,
    /// Offsets count the bytes before encryption, and those that this holds count as handed over.
    tls: Option<Box<ServerConnection>>,
    /// Waiting for room in the kernel. Freed when empty, so that an idle connection holds no buffer.
    pub out: Vec<u8>,
    handed_to_kernel: u64,
}

impl TrackedStream {
    pub fn new(stream: TcpStream, tls: Option<ServerConnection>) -> Self {
        Self { stream, tls: tls.map(Box::new), out: Vec::new(), handed_to_kernel: 0 }
    }

    /// The offset in the stream of the next byte to be added to `out`.
    pub fn end(&self) -> u64 {
        self.handed_to_kernel + self.out.len() as u64
    }

    pub fn handed_to_kernel(&self) -> u64 {
        self.handed_to_kernel
    }

    /// How many bytes the peer's TCP has acknowledged, or under TLS at least so many. It still answers after a reset.
    #[expect(unsafe_code, reason = "no safe wrapper offers SIOCOUTQ, and nothing cheaper tells what arrived")]
    pub fn acknowledged(&self) -> io::Result<u64> {
        let mut unacknowledged: libc::c_int = 0;
        // SAFETY: the descriptor is open, and this request writes one int through the pointer.
        if unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) } != 0 {
            return Err(io::Error::last_os_error());
        }
        let in_kernel = u64::from(unacknowledged.unsigned_abs());
        // While TLS still holds ciphertext, at least the last byte has not arrived.
        let in_tls = u64::from(self.has_ciphertext());
        Ok(self.handed_to_kernel.saturating_sub(in_kernel + in_tls))
    }

    /// Makes closing discard what is unsent, so that the kernel cannot deliver it later.
    pub fn abandon(&self) -> io::Result<()> {
        socket2::SockRef::from(&self.stream).set_linger(Some(std::time::Duration::ZERO))
    }

    /// Nothing, if no bytes are waiting.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        unless_blocked(self.stream.read(buffer))
    }

    /// What the bytes that were read say.
    pub fn decrypt<'a>(&mut self, mut input: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        let Some(tls) = &mut self.tls else { return Ok(input.into()) };
        let mut plain = Vec::new();
        while !input.is_empty() && tls.read_tls(&mut input)? > 0 {
            let length = tls.process_new_packets().map_err(io::Error::other)?.plaintext_bytes_to_read();
            tls.reader().take(length as u64).read_to_end(&mut plain)?;
        }
        Ok(plain.into())
    }

    fn has_ciphertext(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    pub fn is_flushed(&self) -> bool {
        self.out.is_empty() && !self.has_ciphertext()
    }

    /// Returns whether the kernel took it all.
    pub fn flush(&mut self) -> io::Result<bool> {
        while !self.is_flushed() {
            let written = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.stream).map(|_| 0),
                Some(tls) if tls.is_handshaking() => return Ok(false),
                Some(tls) => tls.writer().write(&self.out),
                None => self.stream.write(&self.out),
            };
            let Some(written) = unless_blocked(written)? else { return Ok(false) };
            self.handed_to_kernel += written as u64;
            self.out = self.out[written..].to_vec();
        }
        Ok(true)
    }
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
