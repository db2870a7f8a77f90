import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// The body of an upload, which is read in ranges and checked against its digest along the way.
///
/// The hash follows the reads, across attempts, so each byte is hashed once however often the link breaks. Whatever the
/// reads have skipped, as after a restart, is hashed before the last bytes are given out. So a damaged body never
/// reaches the server whole.
final class UploadBody: Sendable {
    private let stored: StoredBody
    private let inline: Data
    private let spool: any Spool
    private let check: Mutex<BodyCheck>
    private let hasFoundDamage = Atomic(false)

    init(_ stored: StoredBody, inline: Data?, in spool: any Spool) {
        self.stored = stored
        self.inline = inline ?? Data()
        self.spool = spool
        check = Mutex(BodyCheck(of: stored))
        if let inline, stored.spooledName == nil, Digest(of: inline) != stored.digest {
            hasFoundDamage.store(true, ordering: .relaxed)
        }
    }

    var isDamaged: Bool { hasFoundDamage.load(ordering: .relaxed) }

    func read(_ range: Range<Int>) -> RawBody {
        let range = range.clamped(to: 0..<stored.size)
        guard let name = stored.spooledName, !range.isEmpty else {
            return RawBody(Data(inline.dropFirst(range.lowerBound).prefix(range.count)))
        }
        return RawBody(length: range.count) { Reader(of: self, name: name, range: range) }
    }

    /// Adds the part of a chunk that the hash has not had, unless there is a gap before it.
    private func hash(_ chunk: Data, at offset: Int) async throws {
        let span = offset..<offset + chunk.count
        guard check.withLock({ span.contains($0.unread.lowerBound) }) else { return }
        try await BlockingExecutor.compute { [self] in
            try check.withLock { check in
                guard span.contains(check.unread.lowerBound) else { return }
                guard !check.passes(chunk.dropFirst(check.unread.lowerBound - offset)) else { return }
                hasFoundDamage.store(true, ordering: .relaxed)
                throw RecordError.damaged
            }
        }
    }

    private func hashSkipped(of name: String, upTo end: Int) async throws {
        var offset = check.withLock { $0.unread.lowerBound }
        guard offset < end else { return }
        for try await chunk in try await spool.read(name, range: offset..<end) {
            try Task.checkCancellation()
            try await hash(chunk, at: offset)
            offset += chunk.count
        }
    }

    /// One pass over a range. It reads one chunk ahead, and hashes each while it is sent and the next is read.
    private final class Reader: BodyStream {
        private struct Step: Sendable {
            var chunk: Data
            var rest: RawBody.AsyncIterator
            var end: Int
            var hashing: Task<Void, any Error>
        }

        private let body: UploadBody
        private let name: String
        private let range: Range<Int>
        private let upcoming = Mutex<Task<Step, any Error>?>(nil)

        init(of body: UploadBody, name: String, range: Range<Int>) {
            self.body = body
            self.name = name
            self.range = range
            prepare(after: nil)
        }

        deinit { upcoming.withLock { $0 }?.cancel() }

        func read() async throws -> Data? {
            guard let task = upcoming.withLock({ $0.take() }) else { return nil }
            do {
                let step = try await withTaskCancellationHandler {
                    try await task.value
                } onCancel: {
                    task.cancel()
                }
                guard !body.isDamaged else { throw RecordError.damaged }
                if step.end < range.upperBound { prepare(after: step) }
                return step.chunk
            } catch RecordError.damaged {
                body.hasFoundDamage.store(true, ordering: .relaxed)
                throw RecordError.damaged
            }
        }

        private func prepare(after previous: Step?) {
            let task = Task { [body, name, range] in
                var rest =
                    if let previous { previous.rest } else {
                        try await body.spool.read(name, range: range).makeAsyncIterator()
                    }
                let chunk = try await rest.next().orThrow(RecordError.damaged)
                let offset = previous?.end ?? range.lowerBound
                let end = offset + chunk.count
                try await previous?.hashing.value
                if end == body.stored.size { try await body.hashSkipped(of: name, upTo: offset) }
                let hashing = Task { try await body.hash(chunk, at: offset) }
                // The last chunk completes a request, so it waits for its hash. The next range then finds no gap.
                if end == range.upperBound { try await hashing.value }
                return Step(chunk: chunk, rest: rest, end: end, hashing: hashing)
            }
            upcoming.withLock { $0 = task }
        }
    }
}
