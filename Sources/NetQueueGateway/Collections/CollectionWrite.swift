import FoundationEssentials
import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueSystem

/// What a gateway's collections add to one write: its temporary ids and `If-Match` before it goes, the reply if it is
/// queued, and its entry in the ledger if the server accepts it at once.
struct CollectionWrite {
    /// The request to send now, with every value that is known filled in.
    private(set) var request: ServerRequest
    private let gateway: Gateway
    private let ledger: CollectionLedger
    private let caller: CallerResolver.Caller
    private let original: ServerRequest
    private let ids: TemporaryIDs
    /// Nil if no collection covers the path.
    private var target: (read: CollectionRead, write: RecordWrite)?
    /// The body, if it is JSON.
    private var document: JSON?
    private var ifMatchAfter: JobID?

    /// Nil if the gateway has no collection.
    init?(_ incoming: ServerRequest, by caller: CallerResolver.Caller, on gateway: Gateway) async throws {
        guard let ledger = gateway.ledger else { return nil }
        self.gateway = gateway
        self.ledger = ledger
        self.caller = caller
        var request = incoming
        if request.body.data == nil, TokenRewriter.applies(toBodyOf: request.headers, size: request.body.length ?? 0) {
            request.body = try await RewindableUpload.wrap(request.body, in: gateway.dependencies.scratchFolder)
            if request.body.length ?? .max <= Limits.storedResponse {
                request.body = RawBody(try await request.body.collect(upTo: Limits.storedResponse))
            }
        }
        original = request
        ids = try await gateway.resolveTemporaryIDs(in: &request, by: caller)
        self.request = request
        guard var read = CollectionRead(request, ids: ids, by: caller, on: gateway) else { return }

        if let body = request.body.data, !body.isEmpty, body.count <= CollectionSettings.recordLimit,
            Placeholders.apply(toBodyOf: request.headers, size: body.count)
        {
            let parsed = try? await BlockingExecutor.compute(bytes: body.count) { try JSON(parsing: body) }
            document = parsed?.object == nil ? nil : parsed
        }
        let record = document.flatMap(read.settings.record(in:))
        var write = RecordWrite(request.method, at: read.address, record: record, settings: read.settings)
        if !read.address.isList, let tag = request.headers[.ifMatch], tag != "*" {
            write.baseTag = tag
            switch try await read.withLedger({ try await $0.ledger.precondition(tag, at: $0.address) }) {
            case .unchanged: break
            case .replaced(let current): self.request.headers[.ifMatch] = current
            case .follows(let job): ifMatchAfter = job
            }
        }
        target = (read, write)
    }

    /// Whether it needs something that only an earlier, queued write can give.
    var mustWait: Bool { ifMatchAfter != nil || !ids.undelivered.isEmpty }

    /// Adds what the queue needs to fill in the rest, and what the ledger needs to know the job again.
    func complete(_ job: inout NewJob, of owner: CallerResolver.Caller, hasOwnKey: Bool) async throws {
        // A repeat of a key must equal the first request, so it keeps a temporary id that has been delivered since.
        let kept = ids.references.filter { $0.value.substitution != nil && (hasOwnKey || $0.value.realID == nil) }
        if hasOwnKey, !ids.real.isEmpty {
            var stored = original
            try await Gateway.replace(ids.real.filter { kept[$0.key] == nil }, in: &stored)
            job.target.path = stored.target
            job.body = stored.body
        }
        let own = Set(job.options.substitutions.map(\.token))
        job.options.substitutions += kept.filter { !own.contains($0.key) }.sorted { $0.key < $1.key }
            .compactMap(\.value.substitution)
        job.options.ifMatchAfter = ifMatchAfter ?? job.options.ifMatchAfter
        guard var (read, write) = target else { return }
        if write.baseTag == nil, !read.address.isList, ledger.pending.withLock({ $0[read.address] == nil }) {
            let copy = await read.storedRecord(at: request.path)
            let newer = try await read.withLedger { $0.ledger.settled.record(at: $0.address, since: copy?.stamp ?? 0) }
            write.baseTag = newer?.entityTag ?? copy?.entityTag
        }
        write.owner = gateway.owner(of: request, by: owner)
        job.options.record = write.text
    }

    /// What the server would answer, as far as that is known. Nil for a write whose effect is not.
    func reply(asJob id: JobID) async -> RawResponse? {
        guard case (var read, let write)? = target, write.kind != .other else { return nil }
        let settings = read.settings
        var response = RawResponse(status: 204, headers: [.cacheControl: "no-store", .netqueueJob: id.description])
        guard write.kind != .delete, let document, var record = settings.record(in: document) else { return response }

        if write.kind == .create {
            let recordID = write.ownID ?? TemporaryID.text(for: id, as: settings.idType)
            record = settings.identifying(record, as: recordID)
            let path = read.address.collection.path
            let ending = request.path.hasSuffix("/") && path != "/" ? "/" : ""
            response.headers[.location] = (path == "/" ? "" : path) + "/" + recordID.utf8.percentEncoded() + ending
        } else {
            let key = read.address.id
            var base = await read.storedRecord(at: request.path)
            if base == nil { base = await read.records([key])[key] }
            // The job is safe, so a store that cannot be read now only makes the reply less complete.
            let earlier = try? await read.withLedger {
                try await $0.ledger.change(at: $0.address, since: base?.stamp ?? 0)
            }
            let known = base?.record ?? settings.identifying([:], as: key)
            let before = earlier?.change.flatMap { settings.applying($0, to: known) } ?? known
            record =
                write.change(with: record, id: key, settings: settings).flatMap { settings.applying($0, to: before) }
                ?? before
        }
        response.status = write.kind == .create ? 201 : 200
        response.headers[.contentType] = "application/json"
        response.headers[.eTag] = TemporaryID.entityTag(for: id)
        response.body = RawBody(document.setting(record, atPointer: settings.record).encoded())
        return response
    }

    /// Enters a write that was sent at once. Copies that are older than it would otherwise lack it in an outage.
    func recording(_ response: RawResponse) async -> RawResponse {
        guard let (read, write) = target, response.acceptsWrite else { return response }
        var response = response
        let settings = read.settings
        let body = await response.json(upTo: CollectionSettings.recordLimit, within: gateway.upstream.delivery.transfer)
        var outcome = CollectionLedger.Outcome(
            write: write, settings: settings, address: read.address, identity: caller.identity?.name,
            record: document.flatMap(settings.record(in:)), answer: body.flatMap(settings.record(in:)),
            entityTag: response.headers[.eTag])
        if write.kind == .create {
            let location = response.headers[.location].flatMap(Substitution.lastSegment(ofLocation:))
            outcome.address.id = outcome.answer.flatMap(settings.id(of:)) ?? write.ownID ?? location ?? ""
        }
        // The server has acted, so its answer goes to the caller even if the store has failed.
        try? await ledger.access(by: caller) { await ledger.settle(outcome) }
        return response
    }

    /// Call it when a caller under `queue_after` gets the server's own answer.
    func callerDidGet(_ answer: RawResponse) async {
        guard var (read, _) = target, answer.acceptsWrite, !read.address.isList else { return }
        try? await read.withLedger {
            await $0.ledger.forgetSupersededTags(at: $0.address, identity: caller.identity?.name)
        }
    }
}
