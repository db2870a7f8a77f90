import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Keeps the bodies that are too large to store with their jobs.
package protocol Spool: Sendable {
    /// Starts a new body.
    func create() async throws -> any SpoolWriter
    /// The body, which can be read any number of times. Throws `RecordError.damaged` unless it is there and intact.
    func open(_ name: String, expecting body: StoredBody) async throws -> RawBody
    /// Removes bodies, in the background. One that is left behind is an orphan.
    func remove(_ names: [String])
    /// Removes some of the bodies that an earlier run left without a job, and returns whether more may be left.
    /// It blocks, and is called on the store's thread.
    func removeOrphans(isInUse: (String) throws -> Bool) throws -> Bool
}

package protocol SpoolWriter: Sendable {
    var name: String { get }
    func append(_ data: Data) async throws
    /// Returns once the body would survive a power cut.
    func finish() async throws
}

extension Spool {
    /// Takes in a body, in bounded memory: inline if it is small, and otherwise spooled.
    ///
    /// Reading stops after `limit` bytes, or with `cutsAtTimeout` when the transfer times out. If there was more,
    /// `isTruncated` says so.
    package func store(_ body: RawBody, limit: Int, cutsAtTimeout: Bool = false) async throws -> (
        body: StoredBody, inline: Data, isTruncated: Bool
    ) {
        if let data = body.data, data.count <= min(limit, StoredBody.inlineLimit) {
            return (StoredBody(inline: data), data, false)
        }
        let digest = Digest.Builder()
        var (buffer, size, isTruncated) = (Data(), 0, false)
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
            return (
                StoredBody(size: size, digest: digest.finish(), place: .spooled(name: writer.name)), Data(), isTruncated
            )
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
