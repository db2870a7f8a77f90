import FoundationEssentials
import NetQueueSystem
import Synchronization

/// A value from the response of a job that may not have been delivered yet, from ``Ticket/placeholder(_:)``.
///
///     let added = try await queue.enqueue(AddTodo(title: "Milk"), using: client)
///     try await queue.enqueue(Request<Void>(.put, "todos/\(added.placeholder("/id"))/star"), using: client)
///
/// It can stand in the path, the query, a header, and a JSON or form body of a queued request. That job then waits for
/// the earlier one, and fails if it does. As a whole JSON value it takes the type of the value; in a string it is text.
public struct Placeholder: Hashable, Sendable, Codable, CustomStringConvertible {
    fileprivate static let marker = "nq-value-"
    /// Signs the text form, so that no text from a person or a server can pass for a placeholder.
    private static let key = SecureRandom.bytes(32)
    /// Whether this process has made any text form. Until then no request needs to be searched.
    private static let isInUse = Atomic(false)

    /// The job whose response has the value.
    package let job: JobID
    /// Where the value is in that response's body, as a JSON Pointer.
    let pointer: String

    init(job: JobID, pointer: String) {
        self.job = job
        self.pointer = pointer
    }

    /// The text that stands for the value in a request. It is valid only in this process, so store the placeholder
    /// itself and not this text.
    public var description: String {
        Self.isInUse.store(true, ordering: .relaxed)
        let unsigned = "\(Self.marker)\(job)-\(Data(pointer.utf8).hex)-"
        return unsigned + Digest(of: Data(unsigned.utf8), key: Self.key).description
    }

    /// Decodes a placeholder that any process has encoded.
    public init(from decoder: any Decoder) throws {
        let container = try decoder.singleValueContainer()
        guard let placeholder = Placeholder(unverified: Array(try container.decode(String.self).utf8)[...]) else {
            throw DecodingError.dataCorruptedError(in: container, debugDescription: "not a placeholder")
        }
        self = placeholder
    }

    /// Encodes the placeholder as its ``description``.
    public func encode(to encoder: any Encoder) throws { try description.encode(to: encoder) }

    /// Reads the text form at the start of some bytes, without checking its signature.
    private init?(unverified bytes: ArraySlice<UInt8>) {
        guard bytes.starts(with: Self.marker.utf8) else { return nil }
        let id = bytes.dropFirst(Self.marker.utf8.count).prefix(while: \.isAlphanumeric)
        guard let job = JobID(String(decoding: id, as: UTF8.self)) else { return nil }
        let digits = bytes[id.endIndex...].dropFirst().prefix(while: \.isAlphanumeric).compactMap(\.hexValue)
        let pointer = stride(from: 1, to: digits.count, by: 2).map { digits[$0 - 1] << 4 | digits[$0] }
        self.init(job: job, pointer: String(decoding: pointer, as: UTF8.self))
    }

    /// What is stored with a job. Its token is the same in every run, so that a repeat under one key has the same bytes.
    private var substitution: Substitution {
        let token = "\(Self.marker)\(job)-\(Digest(of: Data(pointer.utf8)))"
        return Substitution(token: token, job: job, source: .pointer(pointer))
    }

    /// Replaces each placeholder in some bytes by its token, and adds it to `found`. Returns nil if there is none.
    private static func replacing(in text: some Sequence<UInt8>, found: inout Set<Placeholder>) -> Data? {
        guard isInUse.load(ordering: .relaxed) else { return nil }
        let bytes = Array(text)
        let marker = Array(marker.utf8)
        var replaced = Data()
        var copied = 0
        for start in bytes.indices where bytes[start] == marker[0] && bytes[start...].starts(with: marker) {
            guard start >= copied, let placeholder = Placeholder(unverified: bytes[start...]),
                case let signed = placeholder.description.utf8, bytes[start...].starts(with: signed)
            else { continue }
            found.insert(placeholder)
            replaced += bytes[copied..<start] + placeholder.substitution.token.utf8
            copied = start + signed.count
        }
        return copied == 0 ? nil : replaced + bytes[copied...]
    }

    /// Some text with its placeholders as tokens, so that a job's key or lane is the same in every run.
    static func stabilized(_ text: String) -> String {
        var found: Set<Placeholder> = []
        return replacing(in: text.utf8, found: &found).map { String(decoding: $0, as: UTF8.self) } ?? text
    }

    /// Throws if a piece of a body that cannot be filled in has a placeholder, which would be sent as it is.
    static func refuse(in piece: Data) throws(InputError) {
        var found: Set<Placeholder> = []
        if replacing(in: piece, found: &found) != nil { throw unfillableBody }
    }

    private static var unfillableBody: InputError {
        let limit = Limits.storedResponse.asByteSize
        return InputError(
            "a placeholder can stand in a body only if that is JSON or a form, not multipart, of up to \(limit)")
    }

    /// Replaces the placeholders in a request by tokens, and returns the substitutions that fill those in.
    static func extract(from request: inout RawRequest) throws(InputError) -> [Substitution] {
        guard isInUse.load(ordering: .relaxed) else { return [] }
        var found: Set<Placeholder> = []
        if let target = replacing(in: request.url.target.utf8, found: &found) {
            request.url.target = String(decoding: target, as: UTF8.self)
        }
        request.headers = Headers(
            request.headers.map { header in
                replacing(in: header.valueBytes, found: &found).map { Header(header.name, bytes: $0) } ?? header
            })
        if let body = request.body.data.flatMap({ replacing(in: $0, found: &found) }) {
            guard TokenRewriter.applies(toBodyOf: request.headers, size: body.count) else { throw unfillableBody }
            request.body = RawBody(body)
        }
        return found.map(\.substitution).sorted { ($0.job.sequence, $0.token) < ($1.job.sequence, $1.token) }
    }
}

extension Ticket {
    /// Stands for the value at a JSON Pointer, such as "/id", in this job's response. See ``Placeholder``.
    public func placeholder(_ pointer: String) -> Placeholder { Placeholder(job: id, pointer: pointer) }
}

extension RawURL {
    var hasPlaceholder: Bool { target.contains(Placeholder.marker) || Placeholders.occur(in: target.utf8) }

    /// The URL without its query, and without the segments from the first placeholder on.
    var knownPrefix: RawURL {
        let known = path.fields(separatedBy: "/").prefix { !RawURL(origin: origin, target: $0).hasPlaceholder }
        return RawURL(origin: origin, target: "/" + known.dropFirst().joined(separator: "/"))
    }
}
