import FoundationEssentials
import NetQueueSystem

/// Follows the reading of a spooled body, and refuses its last chunk if it does not match its digest. So a body that
/// went bad after it was checked still never arrives whole.
package struct BodyCheck {
    /// The offsets that are still to come.
    package private(set) var unread: Range<Int>
    private let expected: Digest
    private let digest = Digest.Builder()

    package init(of body: StoredBody) { (unread, expected) = (0..<max(0, body.size), body.digest) }

    /// Takes the next chunk, and returns whether it may be passed on.
    package mutating func passes(_ chunk: Data) -> Bool {
        guard !chunk.isEmpty, chunk.count <= unread.count else { return false }
        digest.add(chunk)
        unread = unread.dropFirst(chunk.count)
        return !unread.isEmpty || digest.finish() == expected
    }
}
