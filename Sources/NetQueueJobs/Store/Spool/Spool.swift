import FoundationEssentials
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Where a body is kept, and how to tell that it is intact.
package struct StoredBody: Equatable, Sendable {
    package enum Place: Equatable, Sendable {
        /// In the ``Payload``.
        case inline
        case spooled(name: String)
        /// No longer kept. Its size and digest still let a repeated key be checked.
        case dropped
    }

    /// The largest body that is stored with its job. Anything larger goes to the ``Spool``.
    package static let inlineLimit = 64 << 10
    static let empty = StoredBody(inline: Data())
    static let dropped = StoredBody(size: 0, digest: Digest(high: 0, low: 0), place: .dropped)

    package var size: Int
    package var digest: Digest
    package var place: Place

    /// Whether it takes space.
    var isKept: Bool { size > 0 && place != .dropped }

    package var spooledName: String? {
        if case .spooled(let name) = place { name } else { nil }
    }
}

extension StoredBody {
    package init(inline data: Data) { self.init(size: data.count, digest: Digest(of: data), place: .inline) }

    init(from reader: inout RecordReader) throws {
        size = try reader.int()
        digest = try reader.digest()
        place = try reader.bool() ? .dropped : try reader.optionalString().map(Place.spooled) ?? .inline
    }

    func write(to writer: inout RecordWriter) {
        writer.write(size)
        writer.write(digest)
        writer.write(place == .dropped)
        if place != .dropped { writer.write(optional: spooledName) }
    }
}

/// Storage for the bodies that are too large to keep with their jobs. Each backend has one, in ``StoreTraits``.
package protocol Spool: Sendable {
    /// Starts a new body.
    func create() async throws -> any SpoolWriter
    /// The body, which can be read any number of times. Throws `RecordError.damaged` unless it is there and intact.
    func open(_ name: String, expecting body: StoredBody) async throws -> RawBody
    /// Some bytes of a finished body, or of what has been synced of an unfinished one. They are not checked against a
    /// digest. This, or reading them, throws `RecordError.damaged` if they are not all there.
    func read(_ name: String, range: Range<Int>) async throws -> RawBody
    /// Goes on with a body from a size at which it was synced, and drops anything after that. Throws
    /// `RecordError.damaged` if it is missing or shorter.
    func resume(_ name: String, at size: Int) async throws -> any SpoolWriter
    /// Removes bodies in the background. ``removeOrphans(isInUse:)`` later removes any that a crash leaves behind.
    func remove(_ names: [String])
    /// Removes some of the bodies that an earlier run left without a job, and returns whether more may be left.
    /// It blocks, and is called on the store's thread.
    func removeOrphans(isInUse: (String) throws -> Bool) throws -> Bool
}

package protocol SpoolWriter: Sendable {
    var name: String { get }
    func append(_ data: Data) async throws
    /// Returns once all that has been appended is synced to disk, so that ``Spool/resume(_:at:)`` finds it after a crash.
    func sync() async throws
    /// Returns once the body is synced to disk. A job may refer to it only after that.
    func finish() async throws
}

extension Spool {
    /// Stores a body, in bounded memory: inline if it is small, and otherwise in the spool.
    ///
    /// Reading stops after `limit` bytes or, with `cutsAtTimeout`, when the transfer times out. Both set `isTruncated`.
    package func store(_ body: RawBody, limit: Int, cutsAtTimeout: Bool = false) async throws -> (
        body: StoredBody, inline: Data, isTruncated: Bool
    ) {
        if let data = body.data, data.count <= min(limit, StoredBody.inlineLimit) {
            return (StoredBody(inline: data), data, false)
        }
        let digest = Digest.Builder()
        var buffer = Data()
        var size = 0
        var isTruncated = false
        var writer: (any SpoolWriter)?
        var chunks = body.makeAsyncIterator()
        func nextChunk() async throws -> Data? {
            do {
                return try await chunks.next()
            } catch let error as RequestError where cutsAtTimeout && error.kind == .timedOut {
                isTruncated = true
                return nil
            }
        }
        do {
            while let whole = try await nextChunk() {
                let chunk = whole.prefix(limit - size)
                isTruncated = chunk.count < whole.count
                size += chunk.count
                digest.add(chunk)
                buffer.append(chunk)
                if isTruncated { break }
                guard buffer.count > StoredBody.inlineLimit else { continue }
                if writer == nil { writer = try await create() }
                try await writer?.append(buffer)
                buffer = Data()
            }
            if writer == nil, size > StoredBody.inlineLimit { writer = try await create() }
            guard let writer else { return (StoredBody(inline: buffer), buffer, isTruncated) }
            try await writer.append(buffer)
            try await writer.finish()
            let stored = StoredBody(size: size, digest: digest.finish(), place: .spooled(name: writer.name))
            return (stored, Data(), isTruncated)
        } catch {
            if let writer { remove([writer.name]) }
            throw error
        }
    }

    /// A stored body, once it has been checked against its digest.
    package func load(_ body: StoredBody, from payload: Payload) async throws -> RawBody {
        switch body.place {
        case .inline:
            guard Digest(of: payload.inlineBody) == body.digest else { throw RecordError.damaged }
            return RawBody(payload.inlineBody)
        case .spooled(let name):
            return try await open(name, expecting: body)
        case .dropped:
            throw QueueError.gone("the body is no longer kept")
        }
    }

    func discard(_ body: StoredBody) {
        if let name = body.spooledName { remove([name]) }
    }
}

/// Hashes a spooled body as it is read, and rejects the last chunk if the digest differs. So a body that was damaged
/// after it was verified never reaches the server whole.
package struct BodyCheck {
    /// The offsets that are still to come.
    package private(set) var unread: Range<Int>
    private let expected: Digest
    private let digest = Digest.Builder()

    package init(of body: StoredBody) {
        unread = 0..<max(0, body.size)
        expected = body.digest
    }

    /// Takes the next chunk, and returns whether it may be passed on.
    package mutating func passes(_ chunk: Data) -> Bool {
        guard !chunk.isEmpty, chunk.count <= unread.count else { return false }
        digest.add(chunk)
        unread = unread.dropFirst(chunk.count)
        return !unread.isEmpty || digest.finish() == expected
    }
}

/// The spool of a transient store.
final class MemorySpool: Spool {
    private struct Writer: SpoolWriter {
        let name: String
        let spool: MemorySpool

        func append(_ data: Data) { spool.bodies.withLock { $0[name]?.append(data) } }
        func sync() {}
        func finish() {}
    }

    private let bodies = Mutex<[String: Data]>([:])

    func create() -> any SpoolWriter {
        let name = SecureRandom.bytes(12).hex
        bodies.withLock { $0[name] = Data() }
        return Writer(name: name, spool: self)
    }

    func open(_ name: String, expecting body: StoredBody) throws -> RawBody {
        RawBody(try bodies.withLock { $0[name] }.orThrow(RecordError.damaged))
    }

    func read(_ name: String, range: Range<Int>) throws -> RawBody {
        guard let data = bodies.withLock({ $0[name] }), range.upperBound <= data.count else {
            throw RecordError.damaged
        }
        return RawBody(data.dropFirst(range.lowerBound).prefix(range.count))
    }

    func resume(_ name: String, at size: Int) throws -> any SpoolWriter {
        try bodies.withLock { bodies in
            guard bodies[name]?.count ?? -1 >= size else { throw RecordError.damaged }
            bodies[name]?.count = size
        }
        return Writer(name: name, spool: self)
    }

    func remove(_ names: [String]) {
        bodies.withLock { for name in names { $0[name] = nil } }
    }

    func removeOrphans(isInUse: (String) throws -> Bool) -> Bool { false }
}
