/// The outcomes of busy destinations that wait to share a commit, which costs far more than an outcome does.
///
/// They go in rounds. While the store commits one, the worker sends the next.
struct Gathering {
    /// The longest that outcomes wait for each other.
    private static let patience = Duration.milliseconds(10)

    private var round = 0
    private var waiting = 0
    private var enough = 0
    private var committing = 0
    /// When the outcomes that are waiting have waited long enough.
    private(set) var deadline: QueueTime?

    /// Whether the store is at work on a round.
    var isCommitting: Bool { committing > 0 }

    /// Adds an outcome that would like to be one of `company`, and returns its round.
    mutating func join(company: Int, at now: QueueTime) -> Int {
        (enough, deadline) = (waiting == 0 ? company : min(enough, company), deadline ?? now + Self.patience)
        waiting += 1
        return round
    }

    /// Removes an outcome that the store has dealt with. Somebody else's commit may have taken it along.
    mutating func leave(round joined: Int) {
        if joined == round { waiting -= 1 } else { committing -= 1 }
        if waiting == 0 { deadline = nil }
    }

    /// Ends the round, and returns true, if it is complete or overdue.
    mutating func close(expectingMore: Bool, at now: QueueTime) -> Bool {
        guard let deadline, waiting >= enough || !expectingMore || now >= deadline else { return false }
        (round, committing, waiting, self.deadline) = (round + 1, committing + waiting, 0, nil)
        return true
    }
}
