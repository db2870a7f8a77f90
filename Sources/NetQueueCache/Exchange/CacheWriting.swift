import FoundationEssentials
import NetQueueCore

/// A response from the origin server, with what the cache needs to know about the request in order to store it.
struct OriginAnswer {
    let response: RawResponse
    let sent: ClockReading
    let token: InvalidationTracker.Token
}

/// A response that is stored once ``CacheWritingStream`` has passed its whole body to `writer`.
final class PendingEntry: Sendable {
    let stored: StoredResponse
    let writer: ChunkWriter
    private let request: RawRequest
    private let key: CacheKey
    private let token: InvalidationTracker.Token
    private let store: CacheStore
    private let salt: Data
    private let flight: SingleFlight.Flight?

    /// Fails if the response may not be stored, or is known to be too large.
    init?(
        _ answer: OriginAnswer, to request: RawRequest, cache: ResponseCache, salt: Data, flight: SingleFlight.Flight?
    ) {
        let storability = Storability(of: answer.response, to: request)
        guard storability != .notStorable, answer.response.body.length ?? 0 <= cache.store.maxBodySize else {
            return nil
        }
        let response = answer.response.promotedToWhole(answering: request)
        var stored = StoredResponse(response, to: request, sent: answer.sent, arrival: cache.time.reading, salt: salt)
        stored.isFallbackOnly = storability == .fallbackOnly
        let ownKey = CacheKey(request, salt: salt)
        key = storability == .allCallers ? ownKey.forAllCallers : ownKey
        store = cache.store
        writer = ChunkWriter(store: store.chunks, key: key, limit: store.maxBodySize)
        token = answer.token
        self.stored = stored
        self.request = request
        self.salt = salt
        self.flight = flight
    }

    /// Stores the response, unless `body` is nil because it could not be written, and wakes the flight's followers.
    func commit(_ body: CachedBody?) async {
        defer { flight?.end(.completed) }
        guard let body else { return }
        var stored = stored
        stored.body = body
        var isAdded = false
        await store.modify(key) { record in
            guard token.isValid else { return false }
            let identity = key.isForAllCallers ? nil : request.identity?.name
            record = record ?? CacheRecord(url: request.url.description.maskingQuery, identity: identity)
            // Within one identity, this response also replaces those that were fetched with an older token or cookie.
            record?.add(stored) { $0.selector.matches(request, salt: salt, ignoringSecrets: !key.isForAllCallers) }
            isAdded = true
            return true
        }
        if !isAdded, let chunked = body.chunked { await store.chunks.discard([chunked], of: key) }
    }
}

/// Passes a body to its reader and writes it to the cache on the way. A truncated or abandoned body is never stored.
actor CacheWritingStream: BodyStream {
    private var source: RawBody.AsyncIterator
    private let length: Int?
    private var entry: PendingEntry?
    private var received = 0
    private var readAhead = Data()
    private var hasEnded = false

    init(_ body: RawBody, entry: PendingEntry?) {
        source = body.makeAsyncIterator()
        length = body.length
        self.entry = entry
    }

    /// Buffers about `limit` bytes, so that a body which breaks off within them throws here. Returns the whole body.
    func body(readingAhead limit: Int) async throws -> RawBody {
        while readAhead.count < limit, let chunk = try await next() { readAhead.append(chunk) }
        return hasEnded ? RawBody(readAhead) : RawBody(stream: self, length: length)
    }

    func read() async throws -> Data? {
        if readAhead.isEmpty { return try await next() }
        return exchange(&readAhead, with: Data())
    }

    private func next() async throws -> Data? {
        if hasEnded { return nil }
        var iterator = source
        let chunk: Data?
        do {
            chunk = try await iterator.next()
            if chunk == nil, let length, received < length {
                throw RequestError(.connectionLost, "the response was cut short", mayHaveBeenSent: true)
            }
        } catch {
            entry = nil
            throw error
        }
        source = iterator
        received += chunk?.count ?? 0
        if let chunk, await entry?.writer.append(chunk) == false { await entry.take()?.commit(nil) }
        // A reader that knows the length may not read again, so the entry is committed before the last bytes return.
        hasEnded = chunk == nil || received == length
        if hasEnded, let entry = entry.take() { await entry.commit(entry.writer.finish()) }
        return chunk
    }

    fileprivate func drain() async throws {
        while entry != nil { _ = try await next() }
    }
}

extension RawBody {
    /// Reads the rest of a body that has no reader, if it is being written to the cache.
    package func drainIntoCache() async throws {
        if case .stream(let stream as CacheWritingStream) = content { try await stream.drain() }
    }
}
