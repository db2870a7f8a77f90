import FoundationEssentials

/// How far a queued request has come.
public struct JobStatus: Sendable, Identifiable {
    /// The job's id.
    public let id: JobID
    /// Where the job stands.
    public let state: JobState
    /// Why it failed or was cancelled.
    public let reason: EndReason?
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
