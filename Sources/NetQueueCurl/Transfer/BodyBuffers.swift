import FoundationEssentials
import NetQueueCore

/// The part of a request's body that is ready for libcurl, and the source of the rest.
struct RequestBodyBuffer {
    private(set) var ready: Data
    private(set) var bytesGivenToCurl = 0
    /// Nil once the source has ended.
    private(set) var reader: RequestBodyReader?
    /// The task that is reading the next chunk, if any.
    var task: Task<Void, Never>?

    init(_ body: RawBody) {
        ready = body.data ?? Data()
        reader = body.data == nil ? RequestBodyReader(body) : nil
    }

    var isAtEnd: Bool { ready.isEmpty && reader == nil }

    mutating func refill(with chunk: Data, from reader: RequestBodyReader) {
        ready = chunk
        self.reader = reader.isAtEnd ? nil : reader
        task = nil
    }

    mutating func move(into buffer: UnsafeMutableRawBufferPointer) -> Int {
        let piece = ready.prefix(buffer.count)
        piece.withUnsafeBytes { buffer.copyMemory(from: $0) }
        ready = ready.dropFirst(piece.count)
        bytesGivenToCurl += piece.count
        return piece.count
    }
}

/// Reads a request's body and checks its length. If the source fails or misstates its length, the last bytes are
/// withheld, so the server never gets a complete request.
struct RequestBodyReader: Sendable {
    private var chunks: RawBody.AsyncIterator
    private let length: Int?
    private var count = 0
    private(set) var isAtEnd = false

    init(_ body: RawBody) {
        chunks = body.makeAsyncIterator()
        length = body.length
    }

    /// The next bytes, which are empty only at the end.
    mutating func next() async throws -> Data {
        let chunk = try await read()
        // The last byte completes the request, so it is held back until the source has ended well.
        if count == length, !isAtEnd { _ = try await read() }
        return chunk
    }

    private mutating func read() async throws -> Data {
        while let chunk = try await chunks.next() {
            count += chunk.count
            if let length, count > length {
                throw InputError("it is longer than its stated \(length.counting("byte"))")
            }
            if !chunk.isEmpty { return chunk }
        }
        if let length, count < length { throw InputError("it ended after \(count) of \(length.counting("byte"))") }
        isAtEnd = true
        return Data()
    }
}

/// The part of a response's body that its reader has not taken yet.
struct ResponseBodyBuffer {
    /// With this much unread, the transfer pauses until the reader catches up.
    private static let maxUnread = 256 << 10
    /// The most that libcurl passes to the write callback at once.
    private static let largestWrite = 16 << 10

    /// In bytes a second. Under `cutsSlowResponse`, anything slower does not count as progress.
    static let minimumRate = 1 << 10
    private static let lineEnding = Array("\r\n".utf8)
    private static let lastChunk = Array("\r\n0\r\n\r\n".utf8)

    private(set) var unread = Data()
    private(set) var received = 0
    /// Set if bytes arrived that could not be kept, so that the body is not whole.
    var hasGap = false
    /// The last bytes on the wire, starting with the line ending that closed the head.
    private var tail = Self.lineEnding
    var length: Int?
    var reader: UnsafeContinuation<Data?, any Error>?

    var isFull: Bool { unread.count >= Self.maxUnread }

    /// Whether a chunked body has come to its end, which libcurl does not say while an upload goes on.
    var endsWithLastChunk: Bool { tail == Self.lastChunk }

    mutating func append(_ bytes: UnsafeRawBufferPointer) {
        // A large body fills the buffer again and again. Growing it in steps would copy each byte several times.
        if received >= Self.maxUnread, unread.count >= Self.largestWrite {
            unread.reserveCapacity(Self.maxUnread + Self.largestWrite)
        }
        unread.append(bytes.assumingMemoryBound(to: UInt8.self))
        received += bytes.count
    }

    /// Decodes a chunked body that libcurl left unread (RFC 9112, section 7.1). If libcurl had begun on it, or it is
    /// not whole, there is a gap.
    mutating func append(chunked wire: UnsafeRawBufferPointer) {
        var rest = wire[...]
        while tail.count == 2, let lineEnd = rest.firstIndex(of: UInt8(ascii: "\n")) {
            let digits = String(decoding: rest[..<lineEnd].prefix { !";\r".utf8.contains($0) }, as: UTF8.self)
            rest = rest[(lineEnd + 1)...]
            guard let size = Int(digits, radix: 16), size >= 0, size <= rest.count - 2 else { break }
            if size == 0 { return tail = Self.lastChunk }
            append(UnsafeRawBufferPointer(rebasing: rest.prefix(size)))
            rest = rest.dropFirst(size + 2)
        }
        hasGap = true
    }

    /// Remembers the end of the body's raw bytes, chunk framing included, for ``endsWithLastChunk``.
    mutating func recordWireBytes(_ bytes: UnsafeRawBufferPointer) {
        tail.append(contentsOf: bytes.suffix(Self.lastChunk.count))
        tail.removeFirst(max(0, tail.count - Self.lastChunk.count))
    }

    mutating func take() -> Data { exchange(&unread, with: Data()) }
}

/// A response's body that is still arriving. Dropping it ends the transfer.
final class ResponseStream: BodyStream {
    private let transfer: CurlTransfer

    init(_ transfer: CurlTransfer) { self.transfer = transfer }

    deinit { transfer.cancel() }

    func read() async throws -> Data? {
        // Keeps `self` alive, or `deinit` could cancel the transfer while this read is waiting.
        defer { withExtendedLifetime(self) {} }
        return try await transfer.wait { [transfer] in transfer.read(resuming: $0) }
    }
}
