internal import CZlib
import FoundationEssentials
import NetQueueSystem
import Synchronization

/// Compresses and decompresses the bodies of requests (RFC 1952). Its header has no time or name, so the same input
/// always gives the same bytes.
package enum Gzip {
    /// A body up to this size is compressed in memory. Of a larger one, this much shows whether it is worth compressing.
    package static let memoryLimit = 1 << 20
    /// What saying so adds to a request.
    private static let headerCost = "Content-Encoding: gzip\r\n".utf8.count

    /// The compressed bytes, or nil if they would not make the request smaller.
    package static func compressed(_ data: Data) throws -> Data? {
        let output = try Deflater().deflate(data, isLast: true)
        return output.count + headerCost < data.count ? output : nil
    }

    /// The same for a body that can be read again, in bounded memory and off the event loop. A large one is compressed
    /// twice, first to learn its length, since many servers refuse a request without one.
    package static func compressed(_ body: RawBody) async throws -> RawBody? {
        guard let length = body.length, body.isReplayable else { return nil }
        var start = Data()
        var chunks = body.makeAsyncIterator()
        while start.count < memoryLimit, let chunk = try await chunks.next() { start.append(chunk) }
        let sample = try await BlockingExecutor.compute(bytes: start.count) { [start] in try compressed(start) }
        guard let sample else { return nil }
        if start.count == length { return RawBody(sample) }

        var size = 0
        for try await chunk in RawBody(stream: try DeflatingStream(body)) {
            try Task.checkCancellation()
            size += chunk.count
        }
        return size + headerCost < length ? RawBody(length: size) { try DeflatingStream(body) } : nil
    }

    /// The decompressed bytes, or nil if the input is not whole and valid, or gives more than `limit` bytes.
    package static func decompressed(_ data: Data, upTo limit: Int) -> Data? {
        let inflater = Inflater(.gzip)
        inflater.add(data)
        var output = Data()
        do {
            while let piece = try inflater.next() {
                guard piece.count <= limit - output.count else { return nil }
                output.append(piece)
            }
        } catch {
            return nil
        }
        return inflater.isComplete ? output : nil
    }
}

/// Compresses a body as it is read.
private final class DeflatingStream: BodyStream {
    /// Nil once the end has been written.
    private let source: Mutex<RawBody.AsyncIterator?>
    private let deflater: Mutex<Deflater>

    init(_ body: RawBody) throws {
        source = Mutex(body.makeAsyncIterator())
        deflater = Mutex(try Deflater())
    }

    func read() async throws -> Data? {
        while var chunks = source.withLock({ $0 }) {
            let chunk = try await chunks.next()
            source.withLock { [chunks] in $0 = chunk == nil ? nil : chunks }
            let output = try await BlockingExecutor.compute {
                try self.deflater.withLock { try $0.deflate(chunk ?? Data(), isLast: chunk == nil) }
            }
            if !output.isEmpty { return output }
        }
        return nil
    }
}

/// Wraps zlib to write one gzip member.
private final class Deflater {
    private static let pieceSize = 16 << 10

    /// zlib keeps the stream's address, so it must not move.
    private let stream = UnsafeMutablePointer<z_stream>.allocate(capacity: 1)

    init() throws {
        stream.initialize(to: z_stream())
        // Window bits of 15 + 16 ask for a gzip header, and 8 is zlib's default memory level.
        let status = deflateInit2_(
            stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, 15 + 16, 8, Z_DEFAULT_STRATEGY, ZLIB_VERSION,
            Int32(MemoryLayout<z_stream>.size))
        guard status == Z_OK else { throw InputError("zlib could not start (error \(status))") }
    }

    deinit {
        deflateEnd(stream)
        stream.deallocate()
    }

    /// Takes all of `input`, which is under 4 GiB, and returns the output that is ready.
    func deflate(_ input: Data, isLast: Bool) throws -> Data {
        var output = Data()
        var piece = [UInt8](repeating: 0, count: Self.pieceSize)
        try input.withUnsafeBytes { source in
            stream.pointee.next_in = .init(mutating: source.baseAddress?.assumingMemoryBound(to: UInt8.self))
            stream.pointee.avail_in = UInt32(source.count)
            repeat {
                let status = piece.withUnsafeMutableBufferPointer { target in
                    stream.pointee.next_out = target.baseAddress
                    stream.pointee.avail_out = UInt32(target.count)
                    return CZlib.deflate(stream, isLast ? Z_FINISH : Z_NO_FLUSH)
                }
                guard status != Z_STREAM_ERROR else { throw InputError("zlib could not compress (error \(status))") }
                output.append(contentsOf: piece.prefix(Self.pieceSize - Int(stream.pointee.avail_out)))
            } while stream.pointee.avail_out == 0
        }
        return output
    }
}
