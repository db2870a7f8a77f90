import FoundationEssentials
import NetQueueCore

/// One trip to the server for a read, and what its answer does to the cache (RFC 9111, sections 3 and 4.3).
struct Fetch: Sendable {
    /// With a copy to fall back on, this much of a body must arrive before any of it is passed on.
    private static let cautiousReadAhead = 1 << 20

    let read: Read
    /// The stored response that the server is asked about.
    var copy: Copy?
    /// A stored part that the server is asked to complete, if there is no `copy`.
    var beginning: Copy?
    let reason: CacheStatus.Reason
    let hasStandIn: Bool
    var flight: Flights.Flight?

    private var request: RawRequest { read.request }
    private var store: CacheStore { read.cache.store }

    func response() async throws -> RawResponse {
        do {
            return try await exchange()
        } catch let error as RequestError where error.isOutOfReach {
            flight?.end(.outOfReach(error))
            throw error
        }
    }

    private func exchange() async throws -> RawResponse {
        let isValidating = copy?.stored.headers.hasValidator == true && request.method == .get
        var outgoing = request
        if let copy, isValidating {
            outgoing = copy.stored.validating(request)
        } else if request.cacheRules.keepsForOffline {
            // A 304 would serve a caller that has a cache of its own, and leave this one empty.
            outgoing.headers.removeAll { $0.name == .ifNoneMatch || $0.name == .ifModifiedSince }
        }
        let ticket = store.tickets.issue(for: read.key.resource)
        let sent = read.cache.time.moment
        var response = try await send(outgoing)
        read.cache.patience.noteAnswer(from: request.url.origin)

        if let copy {
            let isConfirmed =
                isValidating && response.status == 304 && copy.stored.isConfirmed(byNotModified: response.headers)
            let isHead = request.method == .head && response.status == 200 && copy.stored.status == 200
            if isConfirmed || (isHead && copy.stored.isConfirmed(byHead: response.headers)) {
                if let renewed = await renew(copy, by: response, sent: sent, ticket: ticket) { return renewed }
            } else if isHead {
                // Section 4.3.5 makes it stale. It is still the best there is should the server go away.
                var doubted = copy.stored
                doubted.isUnvalidated = true
                if !copy.stored.isUnvalidated { await store.replace(copy, with: doubted) }
            } else if copy.stored.isUsable(inPlaceOf: response.status, atAge: read.age(of: copy), for: read.asked),
                let standIn = await read.present(copy, .consulted(reason, status: response.status))
            {
                flight?.end(.landed)
                return standIn
            }
            if isValidating, response.status == 304 {
                // The copy is of no use after all, and the caller did not ask for a 304.
                var again = self
                again.copy = nil
                return try await again.exchange()
            }
        }

        let recording = recording(of: response, sent: sent, ticket: ticket)
        if recording == nil { flight?.end(.landed) }
        response.headers.append(CacheStatus.forwarded(reason, isStored: recording != nil).header())
        // A redirect's body is seldom read, and a small one costs nothing to wait for.
        let isSmall = response.body.length.map { $0 <= StoredBody.inlineLimit } ?? !response.isSuccess
        if recording != nil || (hasStandIn && response.body.length != nil) {
            let readAhead = hasStandIn ? Self.cautiousReadAhead : isSmall ? StoredBody.inlineLimit : 0
            response.body = try await RecordedBody(response.body, recording: recording).body(readingAhead: readAhead)
        }
        return response
    }

    /// Sends a request, or only asks for the bytes that `beginning` lacks and puts the two together.
    private func send(_ outgoing: RawRequest) async throws -> RawResponse {
        guard copy == nil, let beginning,
            let start = await read.body(0..<beginning.stored.body.length, of: beginning)
        else { return try await ask(outgoing) }
        let rest = try await ask(beginning.stored.completing(outgoing))
        if beginning.stored.isCompleted(by: rest) { return beginning.stored.whole(startingWith: start, then: rest) }
        guard rest.status == 206 || rest.status == 416 else { return rest }
        await store.replace(beginning, with: nil)
        return try await ask(outgoing)
    }

    /// The reader may have left, or may get the stored copy instead, so the jar cannot wait to see the response.
    private func ask(_ outgoing: RawRequest) async throws -> RawResponse {
        var response = try await read.next.send(outgoing)
        if let keep = request.keepCookies, !request.takesForPortal(response) { try await keep(&response) }
        return response
    }

    /// Brings a copy up to date with the answer that confirmed it, and presents it. Nil if its body is damaged.
    private func renew(_ copy: Copy, by answer: RawResponse, sent: Moment, ticket: FetchTickets.Ticket) async
        -> RawResponse?
    {
        var request = request
        if let range = copy.stored.askedRange { request.headers[.range] = range }
        let merged = RawResponse(status: copy.stored.status, headers: copy.stored.headers(updatedBy: answer.headers))
        let placement = Placement(of: merged, to: request)
        var stored = StoredResponse(merged, to: request, sent: sent, arrival: read.cache.time.moment, salt: read.salt)
        stored.body = copy.stored.body
        stored.isUnvalidated = placement == .ownUnvalidated

        let status = CacheStatus.consulted(reason, status: answer.status)
        let cookies = answer.headers.filter { $0.name == .setCookie }
        guard var response = await read.present(Copy(key: copy.key, stored: stored), status, cookies: cookies) else {
            await store.replace(copy, with: nil)
            return nil
        }
        let mayStay = placement != .nowhere && (placement == .common || !copy.key.isCommon)
        if ticket.isValid { await store.replace(copy, with: mayStay ? stored : nil, ticket: ticket) }
        read.cache.flights.note(isShareable: mayStay && stored.isFreshOnArrival, read.flightKey)
        flight?.end(.landed)
        response.interim = answer.interim
        return response
    }

    private func recording(of response: RawResponse, sent: Moment, ticket: FetchTickets.Ticket) -> RecordedBody
        .Recording?
    {
        // A server's bad moment must not cost the copy that readers fall back on.
        let isSetback = response.status >= 500 && copy.map { $0.stored.status < 500 } == true
        guard request.method == .get, !isSetback else { return nil }
        let admission = Admission(
            of: response, to: request, sent: sent, ticket: ticket, cache: read.cache, salt: read.salt)
        let isShareable = admission?.stored.isFreshOnArrival == true
        if response.isSuccess { read.cache.flights.note(isShareable: isShareable, read.flightKey) }
        if !isShareable { flight?.end(.landed) }
        return admission?.recording { [flight] in flight?.end(.landed) }
    }
}
