import FoundationEssentials
import Glibc
import NetQueueSystem
import Synchronization

/// A request's body. It sets `Content-Type`, unless the same block or a nearer one has that header.
public struct Body: RequestPart {
    /// What is known only once all of a request's parts are in.
    struct Context: Sendable {
        let coding: Coding
        let headers: Headers
    }

    let encode: @Sendable (Context) async throws -> (content: RawBody, type: MediaType)
    /// The file that is the whole body, if one is.
    private(set) var filePath: String?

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
        Body { (RawBody(try $0.coding.json.encode(members.mapValues(Member.init))), .json) }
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
        var body = Body { _ in (try await RawBody(contentsOf: path), type) }
        body.filePath = path
        return body
    }

    /// Bytes that are produced as they are sent. They can be read once, so the request is never retried.
    public static func stream(_ stream: some BodyStream, length: Int? = nil, type: MediaType = .binary) -> Body {
        let stream = WatchedStream(stream)
        return Body { _ in
            // What is left of it would go out as if it were the whole.
            guard !stream.wasRead else { throw InputError("the body's stream has already been read; make a new one") }
            guard (0...Limits.requestBody).contains(length ?? 0) else {
                throw InputError("a stream's length must be from 0 to \(Limits.requestBody.asByteSize)")
            }
            return (RawBody(stream: stream, length: length), type)
        }
    }
}

extension Body {
    init(encode: @escaping @Sendable (Context) async throws -> (content: RawBody, type: MediaType)) {
        self.init(encode: encode, filePath: nil)
    }
}

private struct Member: Encodable {
    let value: any Encodable

    func encode(to encoder: any Encoder) throws {
        // Through a container, so that the coder's strategies for dates and data apply.
        var container = encoder.singleValueContainer()
        try container.encode(value)
    }
}

private final class WatchedStream: BodyStream {
    private let source: any BodyStream
    private let hasBegun = Atomic(false)

    init(_ source: some BodyStream) { self.source = source }

    var wasRead: Bool { hasBegun.load(ordering: .relaxed) }

    func read() async throws -> Data? {
        hasBegun.store(true, ordering: .relaxed)
        return try await source.read()
    }
}

extension RawBody {
    fileprivate init(contentsOf path: String) async throws {
        self = try await BlockingExecutor.files().run {
            // Opening a pipe would otherwise wait for its writer.
            let file = try File(path, flags: O_RDONLY | O_NONBLOCK)
            var status = stat()
            try systemCall("inspect \(path)") { fstat(file.descriptor, &status) }
            guard status.st_mode & S_IFMT == S_IFREG else { throw InputError("\(path.quoted) is not a regular file") }
            // Files under /proc claim to be empty.
            return status.st_size > 0 ? RawBody(file: file, range: 0..<status.st_size) : RawBody(try file.readToEnd())
        }
    }
}
