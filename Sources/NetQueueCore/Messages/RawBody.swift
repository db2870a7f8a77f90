import FoundationEssentials
import NetQueueSystem
import Synchronization

/// A source of bytes that is read once, at the reader's pace. Dropping it abandons whatever produces them.
public protocol BodyStream: Sendable {
    /// Returns the next bytes, or nil at the end. Throws if the body was cut short.
    func read() async throws -> Data?
}

/// The body of a request or a response: bytes in memory, or a sequence of chunks that never has to fit there.
public struct RawBody: Sendable, AsyncSequence {
    package enum Content: Sendable {
        case bytes(Data)
        /// Can be read only once.
        case stream(any BodyStream)
        /// Each call starts again from the first byte.
        case replayable(@Sendable () throws -> any BodyStream)
    }

    package let content: Content
    /// The number of bytes, if it is known in advance.
    public let length: Int?

    /// No body.
    public static let empty = RawBody(Data())

    /// Makes a body of bytes in memory.
    public init(_ data: Data) {
        content = .bytes(data)
        length = data.count
    }

    /// Makes a body that can be read once. A request that has one is never retried or redirected.
    public init(stream: some BodyStream, length: Int? = nil) {
        content = .stream(stream)
        self.length = length
    }

    package init(length: Int?, replaying open: @escaping @Sendable () throws -> any BodyStream) {
        content = .replayable(open)
        self.length = length
    }

    package init(file: any AppendOnlyFile, range: Range<Int>) {
        self.init(length: range.count) { FileStream(file, range: range) }
    }

    /// The bytes, if they are in memory.
    public var data: Data? {
        if case .bytes(let data) = content { data } else { nil }
    }

    /// Whether the body can be sent again.
    package var isReplayable: Bool {
        if case .stream = content { false } else { true }
    }

    /// Reads the whole body into memory, and throws as soon as it passes `limit` bytes.
    public func collect(upTo limit: Int) async throws -> Data {
        if let data, data.count <= limit { return data }
        var whole = Data()
        for try await chunk in self {
            guard chunk.count <= limit - whole.count else {
                throw RequestError(
                    .tooLarge, "the body is over the limit of \(limit.asByteSize)", mayHaveBeenSent: true)
            }
            whole.append(chunk)
        }
        return whole
    }

    /// Starts reading the body in chunks.
    public func makeAsyncIterator() -> AsyncIterator { AsyncIterator(rest: content) }

    /// Reads a body in chunks.
    public struct AsyncIterator: AsyncIteratorProtocol, Sendable {
        fileprivate var rest: Content

        /// Returns the next bytes, or nil at the end.
        public mutating func next() async throws -> Data? {
            switch rest {
            case .bytes(let data):
                rest = .bytes(Data())
                return data.isEmpty ? nil : data
            case .stream(let stream):
                return try await stream.read()
            case .replayable(let open):
                rest = .stream(try open())
                return try await next()
            }
        }
    }
}

/// Streams several bodies, one after the other.
package final class JoinedStream: BodyStream {
    /// In reverse order, so that the body being read is last.
    private let unread: Mutex<[RawBody.AsyncIterator]>

    package init(_ pieces: [RawBody]) { unread = Mutex(pieces.reversed().map { $0.makeAsyncIterator() }) }

    package func read() async throws -> Data? {
        while var piece = unread.withLock({ $0.popLast() }) {
            guard let chunk = try await piece.next() else { continue }
            unread.withLock { [piece] in $0.append(piece) }
            return chunk
        }
        return nil
    }
}

extension BlockingExecutor {
    private static let forFiles = Mutex<BlockingExecutor?>(nil)

    /// The shared thread that reads and writes the files of bodies. Do not fsync on it, which would delay every body.
    package static func files() throws -> BlockingExecutor {
        try forFiles.withLock { instance in
            let executor = try instance ?? BlockingExecutor(name: "netqueue-files")
            instance = executor
            return executor
        }
    }
}

/// Streams a range of a file, reading off the event loop.
private final class FileStream: BodyStream {
    private static let chunkSize = 256 << 10

    private let file: any AppendOnlyFile
    private let unread: Mutex<Range<Int>>

    init(_ file: any AppendOnlyFile, range: Range<Int>) {
        self.file = file
        unread = Mutex(range)
    }

    func read() async throws -> Data? {
        let range = unread.withLock { unread in
            defer { unread = unread.dropFirst(Self.chunkSize) }
            return unread.prefix(Self.chunkSize)
        }
        if range.isEmpty { return nil }
        let chunk = try await BlockingExecutor.files().run {
            try self.file.read(at: range.lowerBound, count: range.count)
        }
        guard chunk.count == range.count else {
            throw InputError("\(file.path) became shorter while it was being read")
        }
        return chunk
    }
}
