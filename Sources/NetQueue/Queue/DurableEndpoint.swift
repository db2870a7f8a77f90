import FoundationEssentials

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
    /// The job's status when it was listed.
    public let status: JobStatus
    /// The ticket for its result.
    public let ticket: Ticket<Operation.Value>

    /// The job's id.
    public var id: JobID { ticket.id }
}

/// What the library stores with a job: the client and the endpoint's kind in `label`, and its JSON in `userInfo`.
enum JobMetadata {
    /// Starts every label. The digit is the format version of both the label and `userInfo`.
    private static let format = "swift1"
    /// `userInfo` is sent to the daemon in a header, and must leave room for the other headers.
    private static let sizeLimit = 24 << 10
    private static let effectsMark = "invalidates="

    /// Each field ends with a slash, so the label without a kind is a prefix of all those of the same client.
    static func label(client: String, kind: String? = nil) -> String {
        ([format, client] + [kind].compactMap { $0 }).map { $0.utf8.percentEncoded() + "/" }.joined()
    }

    /// The label of the client whose job has `label`.
    static func clientLabel(of label: String) -> String {
        label.fields(separatedBy: "/").prefix(2).map { $0 + "/" }.joined()
    }

    static func userInfo(for endpoint: some DurableEndpoint) throws -> String {
        // It is encoded again with `JSON`, which escapes every control character, as a header value requires.
        let text = try JSON(parsing: JSONEncoder().encode(endpoint)).description
        guard text.utf8.count <= sizeLimit else {
            throw InputError("the endpoint's JSON is over the limit of \(sizeLimit.asByteSize) for a DurableEndpoint")
        }
        return text
    }

    /// Puts the paths that a daemon's job makes stale before its endpoint, as one word that no JSON starts with.
    static func userInfo(_ endpoint: String?, adding effects: WriteEffects?) -> String? {
        guard let effects, !effects.stalePaths.isEmpty else { return endpoint }
        return effectsMark + effects.text.utf8.percentEncoded() + (endpoint.map { " " + $0 } ?? "")
    }

    static func writeEffects(in userInfo: String) -> WriteEffects? {
        guard userInfo.hasBytePrefix(effectsMark) else { return nil }
        let word = (userInfo.cut(at: " ")?.before ?? userInfo).utf8.dropFirst(effectsMark.utf8.count)
        return WriteEffects(text: String(decoding: word.percentDecoded, as: UTF8.self))
    }

    static func endpoint<Operation: DurableEndpoint>(_ type: Operation.Type, of job: JobStatus) throws -> Operation {
        let userInfo = job.userInfo ?? ""
        let json = userInfo.hasBytePrefix(effectsMark) ? userInfo.cut(at: " ")?.after ?? "" : userInfo
        return try JSONDecoder().decode(type, from: Data(json.utf8))
    }
}
