import NetQueueCore
import NetQueueSystem
import Synchronization

/// Keeps the large responses that placeholders were last filled from, so that each is read and scanned once for all of
/// the jobs that follow it. They are found by their digests, so an entry is never out of date.
package final class ParentResponseCache: Sendable {
    /// One for the process, so that the limit on memory holds however many queues it has.
    static let shared = ParentResponseCache()

    private static let maxBytes = 2 * Limits.storedResponse
    private static let idleLifetime = Duration.seconds(5)

    private struct Entry {
        let digest: Digest
        let size: Int
        /// A response that is not JSON is remembered too.
        let values: Result<Placeholders, InputError>
    }

    private struct State {
        var oldestFirst: [Entry] = []
        var lastUse = Duration.zero
        var hasTimer = false
    }

    private let time: any TimeSource
    private let state = Mutex(State())
    /// Responses are loaded one at a time, which bounds memory and lets the other jobs wait for the first.
    private let loading = KeyedLock<Bool>()

    package init(time: any TimeSource = SystemTime()) { self.time = time }

    /// The values of a response. `load` is called only if it is not cached.
    package func placeholders(from body: StoredBody, load: () async throws -> RawBody) async throws -> Placeholders {
        if let cached = use(body.digest) { return try cached.get() }
        return try await loading.withLock {
            if let cached = use(body.digest) { return try cached.get() }
            state.withLock { state in
                var total = state.oldestFirst.reduce(body.size) { $0 + $1.size }
                while total > Self.maxBytes, !state.oldestFirst.isEmpty {
                    total -= state.oldestFirst.removeFirst().size
                }
            }
            var text: [UInt8] = []
            text.reserveCapacity(body.size)
            for try await chunk in try await load() { chunk.withUnsafeBytes { text.append(contentsOf: $0) } }
            let values = try await BlockingExecutor.compute { [text] in
                Result { () throws(InputError) in try Placeholders(response: text) }
            }
            insert(Entry(digest: body.digest, size: (try? values.get().size) ?? body.size, values: values))
            return try values.get()
        }
    }

    private func use(_ digest: Digest) -> Result<Placeholders, InputError>? {
        state.withLock { state in
            guard let position = state.oldestFirst.firstIndex(where: { $0.digest == digest }) else { return nil }
            state.oldestFirst.append(state.oldestFirst.remove(at: position))
            state.lastUse = time.uptime
            return state.oldestFirst.last?.values
        }
    }

    private func insert(_ entry: Entry) {
        let needsTimer = state.withLock { state in
            state.oldestFirst.append(entry)
            state.lastUse = time.uptime
            return !exchange(&state.hasTimer, with: true)
        }
        guard needsTimer else { return }
        Task { [self] in
            while let deadline = emptyIfIdle() { try await time.sleep(until: deadline) }
        }
    }

    /// Returns when to look again, or nil if the cache has been emptied.
    private func emptyIfIdle() -> Duration? {
        state.withLock { state in
            let deadline = state.lastUse + Self.idleLifetime
            if time.uptime < deadline { return deadline }
            state = State()
            return nil
        }
    }
}
