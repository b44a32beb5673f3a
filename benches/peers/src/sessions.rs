//! The merging windows of one key, kept as Flink keeps them. Every engine runs this same logic.
//!
//! A key's sessions are in order of time and never touch. Each keeps its elements in the list of one window, which
//! stays the same as the session grows, so that elements move only when sessions merge.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::engine::Window;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub start_ms: i64,
    pub end_ms: i64,
    /// Names the list that holds the elements.
    pub window: Window,
}

/// What an engine has to do for an event.
#[derive(Debug, PartialEq, Eq)]
pub struct Placement {
    /// The list that gets the event's element.
    pub target: Window,
    /// A list to move to the end of `target` first.
    pub absorbed: Option<Window>,
    /// Whether the sessions have to be written back.
    pub changed: bool,
}

/// Adds the session that an event would have on its own. Those all have one length, so it meets at most two others.
#[inline]
pub fn place(sessions: &mut Vec<Session>, event: Session) -> Placement {
    let Range { start, end } = sessions.partition_point(|session| session.end_ms < event.start_ms)
        ..sessions.partition_point(|session| session.start_ms <= event.end_ms);
    assert!(end - start <= 2, "an event is longer than a session");
    if start == end {
        sessions.insert(start, event);
        return Placement { target: event.window, absorbed: None, changed: true };
    }
    let (first, last) = (sessions[start], sessions[end - 1]);
    let absorbed = (end - start == 2).then(|| sessions.remove(start + 1).window);
    sessions[start] =
        Session { start_ms: first.start_ms.min(event.start_ms), end_ms: last.end_ms.max(event.end_ms), ..first };
    Placement { target: first.window, absorbed, changed: sessions[start] != first }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn opens_extends_and_merges() {
        let mut sessions = Vec::new();
        let mut add = |start_ms, window| place(&mut sessions, Session { start_ms, end_ms: start_ms + 10, window });
        assert_eq!(add(25, 0), Placement { target: 0, absorbed: None, changed: true });
        assert_eq!(add(0, 1), Placement { target: 1, absorbed: None, changed: true });
        assert_eq!(add(5, 2), Placement { target: 1, absorbed: None, changed: true });
        assert_eq!(add(3, 3), Placement { target: 1, absorbed: None, changed: false });
        assert_eq!(add(15, 4), Placement { target: 1, absorbed: Some(0), changed: true });
        assert_eq!(sessions, [Session { start_ms: 0, end_ms: 35, window: 1 }]);
    }
}
