//! A short ordered set of positions, which mostly grows at the back and shrinks at the front.

use std::collections::VecDeque;

use super::Position;

#[derive(Default)]
pub struct PositionSet(VecDeque<Position>);

impl PositionSet {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Position> {
        self.0.iter().copied()
    }

    pub fn insert(&mut self, position: Position) {
        match self.0.back() {
            Some(&last) if last > position => {
                let index = self.0.partition_point(|&other| other < position);
                self.0.insert(index, position);
            }
            _ => self.0.push_back(position),
        }
    }

    pub fn remove(&mut self, position: Position) {
        if let Ok(index) = self.0.binary_search(&position) {
            self.0.remove(index);
        }
        // An idle display holds no buffer.
        if self.0.is_empty() {
            self.0 = VecDeque::new();
        }
    }
}
