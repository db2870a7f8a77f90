import FoundationEssentials
import Glibc
import NetQueueSystem
import Synchronization

/// A request's body. It sets `Content-Type`, unless the same block or a nearer one has that header.
public struct Body: RequestPart {
    /// What a body's encoding depends on. It is known only after all of the request's parts have been applied.
    struct EncodingContext: Sendable {
        let coding: Coding
        let headers: Headers
    }

    /// Set if the whole body is one file, for the file name of a form field and for cURL commands.
    var filePath: String?
    let encode: @Sendable (EncodingContext) async throws -> (content: RawBody, type: MediaType)

    /// The body as a part.
    public var parts: Parts {
        Parts.change { settings in
            settings.body = self
            settings.headers.add(nil, named: .contentType)
        }
    }

    /// Bytes, as they are.
    public static func data(_ data: Data, type: MediaType = .binary) -> Body { Body { _ in (RawBody(data), type) } }

    /// Text, in UTF-8.
    public static func text(_ text: String, type: MediaType = .text) -> Body { data(Data(text.utf8), type: type) }

    /// A value as JSON, with its keys sorted.
    public static func json(_ value: some Encodable & Sendable) -> Body {
        Body { (RawBody(try $0.coding.json.encode(value)), .json) }
    }

    /// A JSON object whose members may differ in type, as in `["title": title, "done": true]`.
    public static func json(_ members: [String: any Encodable & Sendable]) -> Body {
        Body { (RawBody(try $0.coding.json.encode(members.mapValues(AnyEncodable.init))), .json) }
    }

    /// A JSON object with nested literals, as in `["user": ["name": name, "age": 7], "tags": ["a", 1], "note": nil]`.
    ///
    /// Each value in it must be `Encodable`, which is checked when the request is sent.
    @_disfavoredOverload
    public static func json(_ members: sending [String: Any?]) -> Body { json(literal: members) }

    /// A JSON array with nested literals, or with elements that differ in type.
    @_disfavoredOverload
    public static func json(_ elements: sending [Any?]) -> Body { json(literal: elements) }

    private static func json(literal: sending Any) -> Body {
        let literal = Mutex(literal)
        return Body { context in
            (RawBody(try literal.withLock { try context.coding.json.encode(AnyEncodable(value: $0)) }), .json)
        }
    }

    /// A value in the format of the request's ``Coding``.
    public static func encoded(_ value: some Encodable & Sendable) -> Body {
        Body { (RawBody(try $0.coding.codec.encode(value)), $0.coding.codec.mediaType) }
    }

    /// An HTML form's fields, in this order.
    public static func form(_ fields: KeyValuePairs<String, String>) -> Body { form(fields.map { ($0, $1) }) }

    /// An HTML form's fields, in this order.
    public static func form(_ fields: [(name: String, value: String)]) -> Body { text(fields.urlEncoded, type: .form) }

    /// A file, which is read as it is sent and never held in memory.
    public static func file(_ path: String, type: MediaType = .binary) -> Body {
        Body(filePath: path) { _ in (try await BlockingExecutor.files().run { try content(of: path) }, type) }
    }

    private static func content(of path: String) throws -> RawBody {
        // Without O_NONBLOCK, opening a FIFO would block until it has a writer.
        let file = try File(path, flags: O_RDONLY | O_NONBLOCK)
        var status = stat()
        try systemCall("inspect \(path)") { fstat(file.descriptor, &status) }
        guard status.st_mode & S_IFMT == S_IFREG else { throw InputError("\(path.quoted) is not a regular file") }
        // Files under /proc report a size of 0, so such a file is read to its end instead.
        return status.st_size > 0 ? RawBody(file: file, range: 0..<status.st_size) : RawBody(try file.readToEnd())
    }

    /// Bytes that are produced as they are sent. They can be read once, so the request is never retried.
    public static func stream(_ stream: some BodyStream, length: Int? = nil, type: MediaType = .binary) -> Body {
        let stream = SingleUseStream(stream)
        return Body { _ in
            // A second send would transmit only the unread remainder, as if it were the whole body.
            guard !stream.wasRead else { throw InputError("the body's stream has already been read; make a new one") }
            guard (0...Limits.requestBody).contains(length ?? 0) else {
                throw InputError("a stream's length must be from 0 to \(Limits.requestBody.asByteSize)")
            }
            return (RawBody(stream: stream, length: length), type)
        }
    }
}

/// Encodes a value that is `Encodable`, or an array or a dictionary of such values.
private struct AnyEncodable: Encodable {
    let value: Any?

    func encode(to encoder: any Encoder) throws {
        // Encoding through a container makes the coder's strategies for dates and data apply.
        var container = encoder.singleValueContainer()
        switch value {
        case let value as any Encodable: try container.encode(value)
        case let members as [String: Any?]: try container.encode(members.mapValues(AnyEncodable.init))
        case let elements as [Any?]: try container.encode(elements.map(AnyEncodable.init))
        case nil: try container.encodeNil()
        case let other?:
            let reason = "\(type(of: other)) is not Encodable"
            throw EncodingError.invalidValue(other, .init(codingPath: encoder.codingPath, debugDescription: reason))
        }
    }
}

/// Records whether a stream has been read, so that sending it twice can be refused.
private final class SingleUseStream: BodyStream {
    private let source: any BodyStream
    private let hasBegun = Atomic(false)

    init(_ source: some BodyStream) { self.source = source }

    var wasRead: Bool { hasBegun.load(ordering: .relaxed) }

    func read() async throws -> Data? {
        hasBegun.store(true, ordering: .relaxed)
        return try await source.read()
    }
}

/// The type of a body, such as `application/json`.
public struct MediaType: RawRepresentable, Hashable, Sendable, ExpressibleByStringLiteral {
    /// The type as it stands in a header.
    public let rawValue: String

    /// Makes a type that has no constant here.
    public init(rawValue: String) { self.rawValue = rawValue }
    /// Makes a type from a literal.
    public init(stringLiteral text: String) { rawValue = text }

    /// `application/json`.
    public static let json: Self = "application/json"
    /// `application/x-www-form-urlencoded`.
    public static let form: Self = "application/x-www-form-urlencoded"
    /// `application/octet-stream`.
    public static let binary: Self = "application/octet-stream"
    /// `application/xml`.
    public static let xml: Self = "application/xml"
    /// `application/pdf`.
    public static let pdf: Self = "application/pdf"
    /// `text/plain`, in UTF-8.
    public static let text: Self = "text/plain; charset=utf-8"
    /// `text/html`, in UTF-8.
    public static let html: Self = "text/html; charset=utf-8"
    /// `text/csv`, in UTF-8.
    public static let csv: Self = "text/csv; charset=utf-8"
    /// `image/jpeg`.
    public static let jpeg: Self = "image/jpeg"
    /// `image/png`.
    public static let png: Self = "image/png"
}
