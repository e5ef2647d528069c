//! A TCP connection that knows how far its bytes have got.

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;

use mio::net::TcpStream;

pub struct Wire {
    stream: TcpStream,
    /// Waiting for room in the kernel. Freed when empty, so that an idle connection holds no buffer.
    pub out: Vec<u8>,
    handed_to_kernel: u64,
}

impl Wire {
    pub fn new(stream: TcpStream) -> Self {
        Self { stream, out: Vec::new(), handed_to_kernel: 0 }
    }

    /// The offset in the stream of the next byte to be added to `out`.
    pub fn end(&self) -> u64 {
        self.handed_to_kernel + self.out.len() as u64
    }

    pub fn handed_to_kernel(&self) -> u64 {
        self.handed_to_kernel
    }

    /// How many bytes the peer's TCP has acknowledged. It still answers after a reset.
    #[expect(unsafe_code, reason = "no safe wrapper offers SIOCOUTQ, and nothing cheaper tells what arrived")]
    pub fn acknowledged(&self) -> io::Result<u64> {
        let mut unacknowledged: libc::c_int = 0;
        // SAFETY: the descriptor is open, and this request writes one int through the pointer.
        if unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut unacknowledged) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(self.handed_to_kernel.saturating_sub(unacknowledged.unsigned_abs().into()))
    }

    /// Makes closing discard what is unsent, so that the kernel cannot deliver it later.
    pub fn abandon(&self) -> io::Result<()> {
        socket2::SockRef::from(&self.stream).set_linger(Some(std::time::Duration::ZERO))
    }

    /// Nothing, if no bytes are waiting.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        unless_blocked(self.stream.read(buffer))
    }

    /// Returns whether the kernel took it all.
    pub fn flush(&mut self) -> io::Result<bool> {
        while !self.out.is_empty() {
            let Some(written) = unless_blocked(self.stream.write(&self.out))? else { return Ok(false) };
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
