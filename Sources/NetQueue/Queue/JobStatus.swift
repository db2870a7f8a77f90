import FoundationEssentials
import NetQueueWire

/// A snapshot of a queued request's state.
public struct JobStatus: Equatable, Sendable, Identifiable, CustomStringConvertible {
    /// Why a job failed or was cancelled. Later releases may add more.
    public struct Reason: Hashable, Sendable, CustomStringConvertible {
        /// The reason's name, as the `netqueue` command shows it.
        public let description: String

        init(_ reason: EndReason) { description = reason.rawValue }
        init(named name: String) { description = name }

        /// The server refused it, or it may not be sent where it points.
        public static let rejected = Self(.rejected)
        /// It used up its attempts.
        public static let exhausted = Self(.exhausted)
        /// Its time ran out.
        public static let expired = Self(.expired)
        /// It may be sent at most once, and the server may have acted on it.
        public static let uncertain = Self(.uncertain)
        /// The job that it follows was not delivered, or did not return a value that it needs.
        public static let dependency = Self(.dependency)
        /// What is stored no longer matches its checksum.
        public static let damaged = Self(.damaged)
        /// A download does not have the SHA-256 that it should.
        public static let mismatch = Self(.mismatch)
        /// A download does not fit in the queue's space.
        public static let tooLarge = Self(.tooLarge)
        /// The app or a person cancelled it.
        public static let `operator` = Self(.operator)
        /// A newer job has the same replace tag.
        public static let replaced = Self(.replaced)
        /// Its server's backlog was full, and it made room for a newer job.
        public static let dropped = Self(.dropped)
    }

    /// The job's id.
    public let id: JobID
    /// The job's state.
    public let state: JobState
    /// Why it failed or was cancelled.
    public let reason: Reason?
    /// In words, what it waits for or why it ended.
    public let note: String?
    /// Whether it waits for the network: its server was out of reach when it was last tried.
    public let isOffline: Bool
    /// Whether it waits for its client, or its credential, to log in.
    public let needsLogin: Bool
    /// The request's method.
    public let method: HTTPMethod
    /// Where the request goes.
    public let url: RawURL
    /// How many attempts the server may have seen.
    public let attempts: Int
    /// How far its resumable upload or download has come. Nil for any other job.
    public let progress: TransferProgress?
    /// When the queue accepted it.
    public let createdAt: Date

    let userInfo: String?

    /// The id, the state and the request, with its query values hidden.
    public var description: String { "\(id) \(state.rawValue) \(method) \(url.description.maskingQuery)".printable }
}

extension JobStatus {
    init(_ view: JobView) throws {
        id = view.id
        state = view.state
        reason = view.reason.map { Reason(named: $0.rawValue) }
        note = view.note
        isOffline = view.offline == true
        needsLogin = view.loginNeeded == true
        method = HTTPMethod(rawValue: view.method)
        url = try RawURL(view.url)
        attempts = view.attempts
        progress = view.progress.map { TransferProgress($0, isDownload: view.options[JobOption.download.field] != nil) }
        createdAt = view.createdAt
        userInfo = view.options[JobOption.userInfo.field]
    }
}

extension TransferProgress {
    fileprivate init(_ progress: JobView.Progress, isDownload: Bool) {
        self.init()
        if isDownload {
            received = progress.done
            totalToReceive = progress.total
        } else {
            sent = progress.done
            totalToSend = progress.total
        }
    }
}
