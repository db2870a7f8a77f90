import FoundationEssentials
import NetQueueJobs

/// A job as the socket API shows it. Query values and headers are masked unless `reveal=true` was asked for.
package struct JobView: Codable, Sendable {
    package struct Response: Codable, Sendable {
        package var status: Int
        /// Name and value pairs. Only a single job's view has them.
        package var headers: [[String]]?
        package var size: Int?
        /// Whether only the start of the body was stored, because it passed the size limit or arrived too slowly.
        package var truncated: Bool?

        package init(status: Int) { self.status = status }
    }

    package struct Attempt: Codable, Sendable {
        package var at: Date
        @Nullable package var status: Int?
        @Nullable package var error: String?

        package init(at: Date) { self.at = at }
    }

    /// How far an upload or a download has come, in bytes.
    package struct Progress: Codable, Sendable {
        package var done: Int
        /// Nil for a download whose length the server has not given.
        @Nullable package var total: Int?
        /// Bytes a second, while it runs.
        @Nullable package var rate: Int?
        @Nullable package var secondsLeft: Int?

        package init(_ progress: JobProgress) {
            done = progress.done
            total = progress.total
            rate = progress.rate
            secondsLeft = progress.secondsLeft
        }
    }

    package struct Batch: Codable, Sendable {
        /// Its `Idempotency-Key`, once every job has joined.
        @Nullable package var key: String?
        /// The job that stores the whole response.
        package var leader: JobID
        package var jobs: Int
    }

    package var id: JobID
    package var state: JobState
    @Nullable package var reason: OpenEnum<EndReason>?
    package var method: String
    /// The URL that the next attempt would use. If its upstream is no longer configured, this is `target`.
    package var url: String
    /// As it was submitted: a URL, or `NAME:/path`.
    package var target: String
    @Nullable package var lane: String?
    @Nullable package var group: String?
    @Nullable package var credential: String?
    package var key: String
    package var attempts = 0
    package var createdAt: Date
    @Nullable package var nextAttemptAt: Date?
    @Nullable package var endedAt: Date?
    /// In words, what a waiting job waits for or why a job ended as it did.
    @Nullable package var note: String?
    /// Set while the job is unfinished and its server is out of reach, unless it needs a login.
    package var offline: Bool?
    /// Set while the job is unfinished and its credential needs a login.
    package var loginNeeded: Bool?
    /// The other job options that are set, in their text form, by their names in an import file.
    package var options: [String: String] = [:]
    /// Name and value pairs. Only a single job's view has them.
    package var headers: [[String]]?
    package var bodySize = 0
    /// The batch that it is in, or in which it ended.
    package var batch: Batch?
    /// Only an upload or a download has it.
    package var progress: Progress?
    @Nullable package var response: Response?
    /// The first attempt and the latest ones, oldest first.
    package var history: [Attempt] = []

    package init(id: JobID, state: JobState, method: String, url: String, target: String, key: String, createdAt: Date)
    {
        self.id = id
        self.state = state
        self.method = method
        self.url = url
        self.target = target
        self.key = key
        self.createdAt = createdAt
    }
}

/// The reply to `GET /v1/jobs`.
package struct JobPage: Codable, Sendable {
    package var jobs: [JobView]
    /// The cursor of the next page.
    @Nullable package var next: String?

    package init(jobs: [JobView]) { self.jobs = jobs }
}

/// The reply to `/v1/send`.
package struct Receipt: Codable, Sendable {
    package var id: JobID
    package var state: JobState

    package init(id: JobID, state: JobState) {
        self.id = id
        self.state = state
    }
}

/// The optional body of a retry.
package struct RetryBody: Codable, Sendable {
    /// A new target. One without a path moves each job to that origin or upstream and keeps its path.
    package var url: String?
    /// Name and value pairs, which replace the headers of those names. A name alone removes its header.
    package var headers: [[String]]?
    package var credential: String?
    /// Whether each job gets a fresh idempotency key.
    package var newKey: Bool?

    package init() {}
}

/// The reply to a bulk change: how many jobs, pauses or cache entries it affected.
package struct ChangeCount: Codable, Sendable {
    package var changed: Int

    package init(changed: Int) { self.changed = changed }
}

/// The reply to `/v1/flush` with `wait`.
package struct DrainResult: Codable, Sendable {
    /// How many jobs had their backoff cut short.
    package var changed: Int
    package var outcome: OpenEnum<DrainOutcome>
    /// How many of the jobs failed meanwhile.
    package var failed: Int

    package init(changed: Int, outcome: DrainOutcome, failed: Int) {
        self.changed = changed
        self.outcome = OpenEnum(outcome)
        self.failed = failed
    }
}

/// The reply to `/v1/import`.
package struct ImportCount: Codable, Sendable {
    package var imported: Int
    /// Jobs whose keys were already known.
    package var skipped: Int

    package init(imported: Int, skipped: Int) {
        self.imported = imported
        self.skipped = skipped
    }
}
