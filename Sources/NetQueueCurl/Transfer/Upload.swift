import FoundationEssentials
import NetQueueCore

/// Reads a request's body so that a source which fails, or misstates its length, never yields a whole request.
struct BodyReader: Sendable {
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

/// The part of a request's body that is ready for libcurl, and the source of the rest.
struct Upload {
    private(set) var ready: Data
    private(set) var handedOver = 0
    /// Nil once the source has ended.
    private(set) var reader: BodyReader?
    /// The read under way.
    var task: Task<Void, Never>?

    init(_ body: RawBody) {
        ready = body.data ?? Data()
        reader = body.data == nil ? BodyReader(body) : nil
    }

    mutating func refill(with chunk: Data, from reader: BodyReader) {
        ready = chunk
        self.reader = reader.isAtEnd ? nil : reader
        task = nil
    }

    mutating func move(into buffer: UnsafeMutableRawBufferPointer) -> Int {
        let piece = ready.prefix(buffer.count)
        piece.withUnsafeBytes { buffer.copyMemory(from: $0) }
        ready = ready.dropFirst(piece.count)
        handedOver += piece.count
        return piece.count
    }
}
