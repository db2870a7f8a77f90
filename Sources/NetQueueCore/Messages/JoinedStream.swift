import FoundationEssentials
import Synchronization

/// Several bodies, one after the other.
package final class JoinedStream: BodyStream {
    /// The piece being read is last.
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
