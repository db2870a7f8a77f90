/// An endpoint that is stored with its job, so that the app can find it, and its typed result, after a restart.
///
///     struct RenameTodo: DurableEndpoint { … }
///
///     for edit in try await queue.pending(RenameTodo.self, using: client) { show(edit.endpoint.title) }
///
/// Its JSON must fit in 24 KiB, so it should name a large file and not hold it.
public protocol DurableEndpoint: Endpoint, Codable {
    /// Tells this type's jobs from others. It defaults to the type's name, so set it before renaming the type.
    static var kind: String { get }
}

extension DurableEndpoint {
    /// The type's name, after those of the types that it is nested in, as `Todo.Add`.
    public static var kind: String { String(storedNameOf: Self.self) }
}

/// A ``DurableEndpoint`` that was found in a queue.
public struct Queued<Operation: DurableEndpoint>: Sendable, Identifiable {
    /// The endpoint as it was queued.
    public let endpoint: Operation
    /// How far it had come when it was listed.
    public let status: JobStatus
    /// The way to its result.
    public let ticket: Ticket<Operation.Value>

    /// The job's id.
    public var id: JobID { ticket.id }
}
