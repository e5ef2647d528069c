//! Gathering a body that arrives in pieces.

/// Appends `piece`, after which at most `to_come` bytes will follow. A full buffer doubles, but never past
/// that end, so a stated length alone reserves nothing and a whole body has no room to spare.
pub fn append_capped(buffer: &mut Vec<u8>, piece: &[u8], to_come: usize) {
    if buffer.spare_capacity_mut().len() < piece.len() {
        buffer.reserve_exact(piece.len() + buffer.len().min(to_come));
    }
    buffer.extend_from_slice(piece);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_doubles_but_never_past_the_stated_length() {
        let mut buffer = Vec::new();
        let mut capacities = Vec::new();
        for to_come in (0..100).step_by(10).rev() {
            append_capped(&mut buffer, &[0; 10], to_come);
            capacities.push(buffer.capacity());
        }
        assert_eq!(capacities, [10, 30, 30, 70, 70, 70, 70, 100, 100, 100]);
    }
}
