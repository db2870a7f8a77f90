import FoundationEssentials
import NetQueueCore

/// Several bodies, one after the other.
actor JoinedBody: BodyStream {
    private var parts: ArraySlice<RawBody.AsyncIterator>

    init(_ bodies: [RawBody]) { parts = bodies.map { $0.makeAsyncIterator() }[...] }

    func read() async throws -> Data? {
        while var part = parts.first {
            if let chunk = try await part.next() {
                parts[parts.startIndex] = part
                return chunk
            }
            parts.removeFirst()
        }
        return nil
    }
}
