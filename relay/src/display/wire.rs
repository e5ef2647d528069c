//! A TCP connection that knows how far its bytes have got.

use std::io;
use std::os::fd::AsRawFd;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;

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

    pub fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        std::pin::Pin::new(&mut self.stream).poll_read(context, buffer)
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.out.is_empty() {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_write(&self.out) {
                Ok(written) => {
                    self.handed_to_kernel += written as u64;
                    self.out = self.out[written..].to_vec();
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }
}
