import FoundationEssentials
import NetQueueCore

/// A response from the origin server, with what the cache needs to know about the request in order to store it.
struct OriginAnswer {
    let response: RawResponse
    let sent: ClockReading
    let token: InvalidationTracker.Token
}

/// A response that is stored once ``CacheWritingStream`` has passed its body to `writer`.
final class PendingEntry: Sendable {
    let stored: StoredResponse
    let writer: ChunkWriter
    /// Whether the start of the body is stored as a part, should the rest never come.
    let keepsStart: Bool
    private let request: RawRequest
    private let headers: Headers
    private let sent: ClockReading
    /// The length of the whole representation, if it is known.
    private let total: Int?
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
        sent = answer.sent
        headers = response.headers
        total = response.status == 206 ? ContentRange(headers: headers)?.total : response.body.length
        keepsStart =
            request.cacheRules.keepsInterruptedBodies && request.method == .get && [200, 206].contains(response.status)
            && total ?? .max <= store.maxBodySize && headers.strongValidator != nil
        self.stored = stored
        self.request = request
        self.salt = salt
        self.flight = flight
    }

    /// Stores the response with what `writer` has of its body, and wakes the flight's followers.
    func commit(isComplete: Bool) async {
        defer { flight?.end(.completed) }
        // Small parts of a large body are not kept in the record, which would grow with each one that is joined.
        let isPartOfLargeBody = (stored.status == 206 || !isComplete) && total ?? 0 > CachedBody.inlineLimit
        guard let body = await writer.finish(mayInline: !isPartOfLargeBody) else { return }
        var isAdded = false
        await store.modify(key) { record in
            guard token.isValid else { return false }
            let identity = key.isForAllCallers ? nil : request.identity?.name
            var changed = record ?? CacheRecord(url: request.url.description.maskingQuery, identity: identity)
            guard let response = response(with: body, isComplete: isComplete, takingPartsFrom: &changed) else {
                return false
            }
            changed.add(response, superseding: supersedes)
            record = changed
            isAdded = true
            return true
        }
        if !isAdded { await store.chunks.discard(body.chunkedBodies, of: key) }
    }

    /// Wakes the flight's followers, when the body could not be written.
    func abandon() { flight?.end(.completed) }

    /// Within one identity, this response also replaces those that were fetched with an older token or cookie.
    private func supersedes(_ old: StoredResponse) -> Bool {
        old.selector.matches(request, salt: salt, ignoringSecrets: !key.isForAllCallers)
    }

    /// The response to store. If it is a part, the record's parts that it touches are taken out and joined with it.
    private func response(with body: CachedBody, isComplete: Bool, takingPartsFrom record: inout CacheRecord)
        -> StoredResponse?
    {
        var asReceived = stored
        asReceived.body = body
        if isComplete, stored.status != 206 { return asReceived }
        guard var part = StoredPart(status: stored.status, headers: headers, length: total, body: body) else {
            return isComplete ? asReceived : nil
        }
        let count = record.variants.count
        record.variants.removeAll { old in
            old.isShared == stored.isShared && supersedes(old) && part.join(old, limit: store.maxBodySize)
        }
        if isComplete, record.variants.count == count { return asReceived }

        var response = StoredResponse(part.response, to: request, sent: sent, arrival: stored.arrival, salt: salt)
        response.body = part.body
        response.requestedRange = nil
        response.isFallbackOnly = stored.isFallbackOnly
        return response
    }
}

/// Passes a body to its reader and writes it to the cache on the way. A truncated or abandoned body is stored only as a
/// part, and only if its entry ``PendingEntry/keepsStart``.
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

    deinit {
        if let entry, entry.keepsStart { Task { await entry.commit(isComplete: false) } }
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
            // In a task of its own, since this one may have been cancelled.
            if let entry = entry.take(), entry.keepsStart { await Task { await entry.commit(isComplete: false) }.value }
            throw error
        }
        source = iterator
        received += chunk?.count ?? 0
        if let chunk, await entry?.writer.append(chunk) == false { entry.take()?.abandon() }
        // A reader that knows the length may not read again, so the entry is committed before the last bytes return.
        hasEnded = chunk == nil || received == length
        if hasEnded { await entry.take()?.commit(isComplete: true) }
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
