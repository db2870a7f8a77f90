import FoundationEssentials
import NetQueueCore

/// The part of a response's body that its reader has not taken yet.
struct Download {
    /// With this much unread, the transfer stops until the reader catches up.
    private static let mostUnread = 256 << 10

    var unread = Data()
    var length: Int?
    var reader: UnsafeContinuation<Data?, any Error>?

    var isFull: Bool { unread.count >= Self.mostUnread }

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
