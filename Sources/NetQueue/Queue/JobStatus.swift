import FoundationEssentials

/// How far a queued request has come.
public struct JobStatus: Sendable, Identifiable {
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
        /// The app or a person cancelled it.
        public static let `operator` = Self(.operator)
        /// A newer job has the same replace tag.
        public static let replaced = Self(.replaced)
    }

    /// The job's id.
    public let id: JobID
    /// Where the job stands.
    public let state: JobState
    /// Why it failed or was cancelled.
    public let reason: Reason?
    /// In words, what it waits for or why it ended.
    public let note: String?
    /// The request's method.
    public let method: HTTPMethod
    /// Where the request goes.
    public let url: RawURL
    /// How many attempts the server may have seen.
    public let attempts: Int
    /// When the queue accepted it.
    public let createdAt: Date

    let userInfo: String?
}

extension JobStatus: CustomStringConvertible {
    /// The id, the state and the request, with its query values hidden.
    public var description: String { "\(id) \(state.rawValue) \(method) \(url.description.maskingQuery)".printable }
}
