/// Where a job stands. No release will add a state, so a `switch` needs no `default`.
public enum JobState: String, Sendable, Codable, CaseIterable {
    /// Due, delayed, backing off or behind another job.
    case waiting
    /// An attempt is under way.
    case running
    /// Kept back by an operator. Its lane waits.
    case held
    /// The server accepted it.
    case delivered
    /// It will not be sent again until it is retried, and it keeps its body.
    case failed
    /// It will not be sent again.
    case cancelled

    /// Whether the job is delivered, failed or cancelled.
    public var hasEnded: Bool { self == .delivered || self == .failed || self == .cancelled }
}

/// Why a job failed or was cancelled.
package enum EndReason: String, Sendable, Codable, CaseIterable {
    /// The server refused it, or it may not be sent where it points.
    case rejected
    /// It used up its attempts.
    case exhausted
    /// Its time ran out.
    case expired
    /// It may be sent at most once, and the server may have acted on it.
    case uncertain
    /// The job that it follows was not delivered, or did not return a value that it needs.
    case dependency
    /// What is stored no longer matches its checksum.
    case damaged
    /// Someone cancelled it.
    case `operator`
    /// A newer job has the same replace tag.
    case replaced
}

/// How things stand with a server, as far as the queue can tell.
package enum DestinationState: String, Sendable, Codable, CaseIterable {
    // Worst first, which is the order of `netqueue status`.
    case untrusted, portal, offline, failing, throttled, paused, online
}
