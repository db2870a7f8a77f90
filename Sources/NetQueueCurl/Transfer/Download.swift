import FoundationEssentials
import NetQueueCore

/// The part of a response's body that its reader has not taken yet.
struct Download {
    /// With this much unread, the transfer stops until the reader catches up.
    private static let mostUnread = 256 << 10

    /// In bytes a second. Under `cutsSlowResponse`, anything slower does not count as progress.
    static let slowestRate = 1 << 10
    private static let lastChunk = Array("\r\n0\r\n\r\n".utf8)

    private(set) var unread = Data()
    private(set) var received = 0
    /// Set if bytes arrived that could not be kept, so that the body is not whole.
    var hasGap = false
    /// The last bytes on the wire, starting with the line ending that closed the head.
    private var tail = Array("\r\n".utf8)
    var length: Int?
    var reader: UnsafeContinuation<Data?, any Error>?

    var isFull: Bool { unread.count >= Self.mostUnread }

    /// Whether a chunked body has come to its end, which libcurl does not say while an upload goes on.
    var endsWithLastChunk: Bool { tail == Self.lastChunk }

    mutating func append(_ bytes: UnsafeRawBufferPointer) {
        unread.append(bytes.assumingMemoryBound(to: UInt8.self))
        received += bytes.count
    }

    /// Takes the body's bytes as they came, with their chunk framing.
    mutating func noteFraming(_ bytes: UnsafeRawBufferPointer) {
        tail.append(contentsOf: bytes.suffix(Self.lastChunk.count))
        tail.removeFirst(max(0, tail.count - Self.lastChunk.count))
    }

    mutating func take() -> Data {
        defer { unread = Data() }
        return unread
    }
}

/// A response's body that is still arriving. Dropping it ends the transfer.
final class ResponseStream: BodyStream {
    private let transfer: Transfer

    init(_ transfer: Transfer) { self.transfer = transfer }

    deinit { transfer.cancel() }

    func read() async throws -> Data? {
        // Without this, the caller's last use of the body could end the very read that it is waiting for.
        defer { withExtendedLifetime(self) {} }
        return try await transfer.wait { [transfer] in transfer.read(resuming: $0) }
    }
}
