import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem

/// One GET or HEAD on a gateway that has collections. It gets the server's or the cache's response, and applies the
/// caller's own writes to it. Start at ``response()``.
struct CollectionRead {
    /// A response, and its body if that is JSON.
    struct Copy {
        var response: RawResponse
        var document: JSON?
    }

    /// `Netqueue-Pending` counts no further.
    private static let maxPendingCount = 10_000
    /// How long a list from the server waits for a POST that is being delivered.
    private static let maxWaitForCreate = Duration.seconds(2)
    private static let partialRequestHeaders: [Header.Name] = [.ifNoneMatch, .ifModifiedSince, .range, .ifRange]
    /// The headers that describe the bytes which the server sent.
    private static let representationHeaders: [Header.Name] = [
        .eTag, .lastModified, .expires, .cdnCacheControl, .contentLength, .contentEncoding, "Accept-Ranges",
        "Content-MD5", "Digest", "Content-Digest", "Repr-Digest",
    ]

    let gateway: Gateway
    let ledger: CollectionLedger
    let caller: CallerResolver.Caller
    let settings: CollectionSettings
    /// Its target has the real id for each temporary one that has been delivered.
    private(set) var request: ServerRequest
    private(set) var address: RecordAddress
    private(set) var ids: TemporaryIDs

    /// Nil if no collection covers the request.
    init?(_ request: ServerRequest, ids: TemporaryIDs, by caller: CallerResolver.Caller, on gateway: Gateway) {
        let owner = gateway.owner(of: request, by: caller)
        guard let ledger = gateway.ledger, let found = gateway.settings.collection(at: request.target, owner: owner)
        else { return nil }
        self.gateway = gateway
        self.ledger = ledger
        self.caller = caller
        self.request = request
        self.ids = ids
        settings = found.settings
        address = found.address
    }

    func response() async throws -> RawResponse {
        var read = self
        let hasPending = try await read.withLedger { $0.pendingCount > 0 }
        var response = try await read.fetch(whole: hasPending)
        let mayChange = try await read.withLedger { ledger.mayChange($0.address, since: response.writeStamp) }
        if mayChange, !hasPending, response.status == 304 || response.status == 206 || request.method == .head {
            response = try await read.fetch(whole: true)
        }
        await read.learn(from: response)

        if mayChange || !ids.references.isEmpty || response.showsOutage {
            response = try await address.isList ? read.overlaid(list: response) : read.overlaid(record: response)
        }
        if request.method == .head, let length = response.body.data?.count, length > 0 {
            response.headers[.contentLength] = String(length)
        }
        if request.method == .head { response.body = .empty }
        response.setPendingCount(min(read.pendingCount, Self.maxPendingCount))
        return response
    }

    private var pendingCount: Int { ledger.pending.withLock { $0.writeCount(at: address) } }
    private var query: ListQuery {
        ListQuery(of: request.target, ignoring: gateway.settings.route(for: request.path).ignoredQuery)
    }

    /// Accesses the ledger. A record that the request names by a temporary id may have been delivered since the last
    /// time, and its writes are then under the real id.
    mutating func withLedger<Value>(_ body: (CollectionRead) async throws -> Value) async throws -> Value {
        let before = self
        let (read, value) = try await ledger.access(address.collection, by: caller) {
            var read = before
            if !read.ids.undelivered.isEmpty {
                read.ids.references = try await read.ledger.references(
                    among: Set(read.ids.references.keys), for: read.caller)
                let real = read.ids.real
                read.request.target = try TokenRewriter(replacing: real).rewrite(target: read.request.target)
                read.address = read.address.mapping { real[$0]?.idText }
            }
            return (read, try await body(read))
        }
        self = read
        return value
    }

    /// The server's or the cache's response. With `whole`, it is one that writes can be applied to.
    private func fetch(whole: Bool) async throws -> RawResponse {
        // The server knows nothing yet of a record that is still queued, nor of anything beneath it.
        if involves(ids.undelivered) { return address.isList ? emptyList : Self.notFound }
        var outgoing = try gateway.upstreamRequest(for: request, from: caller)
        if whole {
            outgoing.method = .get
            outgoing.headers.removeAll { Self.partialRequestHeaders.contains($0.name) }
        }
        // The server never gave one of our tags, and some refuse a tag that is not of their own form.
        outgoing.headers.removeAll { $0.name == .ifNoneMatch && TemporaryID.job(inEntityTag: $0.value) != nil }
        let stamp = ledger.settled.recent.stamp
        var response: RawResponse
        do {
            response = try await gateway.forward(outgoing, for: request)
            if response.source == .network { response.writeStamp = response.status < 500 ? stamp : 0 }
        } catch let error as RequestError {
            response = HTTPProblem.response(toFailedRead: error)
        }
        // A list that belongs to a record which was created here started empty.
        let isOfOwnRecord = address.isList && involves(Set(ids.real.values.compactMap(\.idText)))
        return isOfOwnRecord && response.showsOutage ? emptyList : response
    }

    /// Whether one of these records is the one that is read, or is named in the path or the query of its list.
    private func involves(_ records: Set<String>) -> Bool {
        let named = address.collection.segments + (address.isList ? query.items.map(\.value) : [address.id])
        return !records.isDisjoint(with: named)
    }

    /// Notes what a response from the server says about the caller's copies and tags.
    private func learn(from response: RawResponse) async {
        guard response.status == 200, response.source == .network || response.source == .revalidated,
            response.headers.contains(.cacheStatus)
        else { return }
        if address.isList, !query.items.isEmpty {
            await ledger.settled.remember(
                listTarget: query.target, of: address.collection, identity: caller.identity?.name)
        } else if !address.isList, let tag = response.headers[.eTag] {
            // A server that derives its tags from the content can return to an earlier one.
            guard ledger.settled.record(at: address)?.supersededTags.contains(tag) == true else { return }
            try? await ledger.access { await ledger.forgetSupersededTags(at: address, identity: caller.identity?.name) }
        }
    }

    // MARK: Lists

    private mutating func overlaid(list response: RawResponse) async throws -> RawResponse {
        guard response.status == 200 else { return response }
        let copy = await copy(of: response)
        guard let document = copy.document, let items = document.value(atPointer: settings.items)?.array else {
            return copy.response
        }
        if response.headers.contains(.cacheStatus), response.source == .network || response.source == .revalidated {
            try await waitForRunningCreates()
        }
        let size = copy.response.body.length ?? 0
        let listed = try await BlockingExecutor.compute(bytes: size) { [settings] in items.map(settings.id(of:)) }
        let changes = try await withLedger {
            try await $0.ledger.changes(
                toListOf: listed.compactMap(\.self), in: $0.address.collection, query: $0.query,
                since: response.writeStamp)
        }
        if changes.changed.isEmpty, changes.others.isEmpty { return copy.response }

        let others = try await completing(changes.others)
        let work = size + 256 * others.count
        let body = try await BlockingExecutor.compute(bytes: work) { [settings, query] () -> Data? in
            var new = zip(items, listed).compactMap { old, id -> JSON? in
                guard let change = id.flatMap({ changes.changed[$0] }) else { return old }
                return settings.applying(change, to: old).flatMap { query.expels(old, changedTo: $0) ? nil : $0 }
            }
            new += others.filter(query.admits)
            return new == items ? nil : document.setting(.array(new), atPointer: settings.items).encoded()
        }
        return body.map { Self.replacing(bodyOf: copy.response, with: $0) } ?? copy.response
    }

    /// The records that a list does not have, as the writes leave them. One that was only patched takes its other members
    /// from another copy, and then needs the writes since that copy, which may be older than the list.
    private mutating func completing(_ others: [(id: String, change: RecordChange)]) async throws -> [JSON] {
        let patched = Set(others.filter { !$0.change.isComplete }.map(\.id))
        guard !patched.isEmpty else { return others.compactMap { $0.change.applied(to: nil) } }
        var bases = await records(patched)
        for id in patched where bases[id] == nil {
            bases[id] = await storedRecord(at: address.collection.path + "/" + id.utf8.percentEncoded())
        }
        return try await withLedger { read in
            var records: [JSON?] = []
            for (id, change) in others {
                guard patched.contains(id) else {
                    records.append(change.applied(to: nil))
                    continue
                }
                let address = RecordAddress(collection: read.address.collection, id: id)
                let whole = try await read.ledger.change(at: address, since: bases[id]?.stamp ?? 0).change
                records.append(read.settings.applying(whole ?? change, to: bases[id]?.record))
            }
            return records.compactMap(\.self)
        }
    }

    /// The server's list may already have a record whose POST has not been answered yet. Only the answer tells that it
    /// is the same record, so without waiting it would be listed twice.
    private func waitForRunningCreates() async throws {
        let oldest = ledger.pending.withLock { $0.oldestJobs(in: address.collection, limit: 8) }
        let clock = ledger.jobs.traits.clock
        let deadline = clock.now + Self.maxWaitForCreate
        for job in try await ledger.jobs.jobs(withSequences: oldest.map(\.sequence))
        where job.isClaimed && RecordWrite(of: job)?.needsTemporaryID == true {
            _ = try? await ledger.jobs.wait(for: job.id, timeout: max(.zero, deadline - clock.now))
        }
    }

    private var emptyList: RawResponse {
        Self.replacing(
            bodyOf: RawResponse(status: 200), with: JSON.null.setting([], atPointer: settings.items).encoded())
    }

    // MARK: Records

    private mutating func overlaid(record response: RawResponse) async throws -> RawResponse {
        var base = Base(stamp: response.writeStamp)
        var response = response
        let isUnreachable = response.showsOutage
        if response.status == 200 {
            let copy = await copy(of: response)
            response = copy.response
            guard let record = copy.document.flatMap(settings.record(in:)) else { return response }
            base.record = record
            base.document = copy.document
        } else if isUnreachable {
            base = await records([address.id])[address.id] ?? Base()
        } else if response.status != 404, response.status != 410 {
            return response
        }

        let (change, tag) = try await withLedger { try await $0.ledger.change(at: $0.address, since: base.stamp) }
        guard let record = change.map({ settings.applying($0, to: base.record) }) ?? base.record else {
            return change == .remove && response.status != 404 && response.status != 410 ? Self.notFound : response
        }
        if response.status == 200, record == base.record, pendingCount == 0,
            tag == nil || tag == response.headers[.eTag]
        {
            return response
        }
        if response.status != 200 {
            response = RawResponse(status: 200, headers: Headers(isUnreachable ? [CacheStatus.offline.header()] : []))
        }
        let body = (base.document ?? .null).setting(record, atPointer: settings.record).encoded()
        response = Self.replacing(bodyOf: response, with: body)
        response.headers[.eTag] = tag
        return response
    }

    private static var notFound: RawResponse {
        var response = HTTPProblem(status: 404, detail: "this record has been deleted, or was never created").response
        response.headers[.cacheControl] = "no-store"
        return response
    }

    // MARK: Bodies

    /// Reads a response's body, if it is JSON and within the limit. The response can still be passed on as it came.
    func copy(of response: RawResponse) async -> Copy {
        var copy = Copy(response: response)
        copy.document = await copy.response.json(
            upTo: CollectionSettings.replyLimit, within: gateway.upstream.delivery.transfer)
        return copy
    }

    private static func replacing(bodyOf response: RawResponse, with body: Data) -> RawResponse {
        var response = response
        response.headers.removeAll { representationHeaders.contains($0.name) }
        response.headers[.cacheControl] = "no-store"
        if !response.headers.contains(.contentType) { response.headers[.contentType] = "application/json" }
        response.body = RawBody(body)
        return response
    }
}

extension RawResponse {
    /// Whether it is our own or a front end's report that the server is out of reach.
    fileprivate var showsOutage: Bool { (502...504).contains(status) || (520...530).contains(status) }

    /// The body as JSON, or nil if it is something else or over `limit`. The body can be read again afterwards.
    mutating func json(upTo limit: Int, within transfer: TransferOptions) async -> JSON? {
        guard headers[.contentType]?.lowercased().contains("json") ?? true, body.length ?? 0 <= limit, !isEndlessStream,
            await body.readAhead(upTo: limit, within: transfer.timeout), body.data != nil
        else { return nil }
        var decoded = self
        Decompression.decode(&decoded, answering: .get)
        guard let data = try? await decoded.body.collect(upTo: limit) else { return nil }
        return try? await BlockingExecutor.compute(bytes: data.count) { try JSON(parsing: data) }
    }
}
