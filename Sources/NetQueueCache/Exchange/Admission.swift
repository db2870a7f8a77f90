import FoundationEssentials
import NetQueueCore

/// A response that will be stored once its body has arrived.
struct Admission: Sendable {
    let stored: StoredResponse
    private let request: RawRequest
    private let key: CacheKey
    private let ticket: FetchTickets.Ticket
    private let store: CacheStore
    private let salt: Data

    /// Nil if the response may not be stored, or is known not to fit.
    init?(
        of response: RawResponse, to request: RawRequest, sent: Moment, ticket: FetchTickets.Ticket,
        cache: ResponseCache, salt: Data
    ) {
        let placement = Placement(of: response, to: request)
        guard placement != .nowhere, response.body.length ?? 0 <= cache.store.largestBody else { return nil }
        var stored = StoredResponse(
            response.promotedToWhole(answering: request), to: request, sent: sent, arrival: cache.time.moment,
            salt: salt)
        stored.isUnvalidated = placement == .ownUnvalidated
        let own = CacheKey(request, salt: salt)
        key = placement == .common ? own.common : own
        store = cache.store
        self.stored = stored
        self.request = request
        self.ticket = ticket
        self.salt = salt
    }

    /// `done` is called when the response has been stored, or has turned out not to fit.
    func recording(done: @escaping @Sendable () -> Void = {}) -> RecordedBody.Recording {
        RecordedBody.Recording(writer: ChunkWriter(store: store.chunks, key: key, limit: store.largestBody)) { body in
            if let body { await commit(body) }
            done()
        }
    }

    private func commit(_ body: StoredBody) async {
        var stored = stored
        stored.body = body
        var isAdded = false
        // Within one identity, a new token or cookie leaves no use for what the old one fetched.
        let strictness: VariantSelector.Strictness = key.isCommon ? .exact : .ignoringSecrets
        await store.modify(key) { record in
            guard ticket.isValid else { return false }
            let identity = key.isCommon ? nil : request.identity?.name
            record = record ?? CacheRecord(url: request.url.description.maskingQuery, identity: identity)
            record?.add(stored) { $0.selector.matches(request, salt: salt, strictness) }
            isAdded = true
            return true
        }
        if !isAdded, let chunked = body.chunked { await store.chunks.discard([chunked], of: key) }
    }
}

extension StoredResponse {
    var isFreshOnArrival: Bool { ttl(atAge: initialAge / 1000) > 0 }
}
