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
    /// The type's name.
    public static var kind: String { String(describing: Self.self) }
}
