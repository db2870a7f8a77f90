import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueWire

/// The socket API's table of routes. It answers the small ones itself, and hands the others to their own types.
struct Router: Sendable {
    static let limits = ServerLimits(routePrefixes: [SendRoute.prefix, CacheRoutes.fetchPrefix])

    let components: DaemonComponents
    /// Where the socket API listens, which systemd may have chosen.
    let socketPath: String
    private var queue: JobQueue { components.queue }
    private var cache: CacheRoutes { CacheRoutes(components: components) }

    /// The HTTP server's handler. Only `/v1/send` is answered without a task, since it is the hot path.
    func reply(to request: ServerRequest, responder: Responder) -> ServerReply {
        if request.target.hasBytePrefix(SendRoute.prefix) {
            return SendRoute(queue: queue).reply(to: request, responder: responder)
        }
        return .task { await respond(to: request) }
    }

    private func respond(to request: ServerRequest) async -> RawResponse {
        do {
            if request.target.hasBytePrefix(CacheRoutes.fetchPrefix) { return await cache.fetch(request) }
            if request.target.hasBytePrefix(CacheRoutes.clearPrefix) { return try await cache.clear(request) }
            return try await route(APIRequest(request))
        } catch {
            return HTTPProblem(fromQueue: error).response.repeatingProblem(for: request.method)
        }
    }

    private func route(_ request: APIRequest) async throws -> RawResponse {
        let rest = Array(request.path.dropFirst(2))
        switch request.path.prefix(2).joined(separator: "/") {
        case "v1/jobs":
            return try await JobRoutes(queue: queue).respond(to: request, path: rest)
        case "v1/credentials":
            return try await CredentialRoutes(store: components.credentials, cache: components.cache)
                .respond(to: request, path: rest)
        case _ where !rest.isEmpty:
            throw HTTPProblem.noSuchRoute
        case "v1/cache":
            return try await cache.respond(to: request)
        case "v1/status":
            return try await request.on(.get) { try .json(await components.status()) }
        case "v1/events":
            return try await request.on(.get, components.eventFeed.respond)
        case "v1/doctor":
            return try await request.on(.get) {
                try .json(await Doctor(components: components, socket: socketPath).report())
            }
        case "v1/key":
            return try await request.on(.put) { try await KeyRoute.respond(to: request, components: components) }
        case "metrics":
            return try await request.on(.get) { try await components.metrics() }
        case "v1/export":
            return try await request.on(.get) { try await ExportStream.respond(to: request, from: queue) }
        case "v1/import":
            return try await request.on(.post) {
                try await Importer.respond(to: request, into: queue, scratchFolder: components.scratchFolder)
            }
        case "v1/link":
            return try await LinkRoute(components: components).respond(to: request)
        case "v1/flush":
            return try await request.on(.post) { try await flush(request) }
        case "v1/replay":
            return try await request.on(.post) { try await replay(request) }
        case "v1/pause":
            return try await request.on(.post) { try await set(paused: true, request) }
        case "v1/resume":
            return try await request.on(.post) { try await set(paused: false, request) }
        default:
            throw HTTPProblem.noSuchRoute
        }
    }

    private func flush(_ request: APIRequest) async throws -> RawResponse {
        try request.requireValues()
        let filter = try request.filter(besides: ["wait"])
        guard let timeout = try request["wait"].map({ try Duration(parsing: $0) }) else {
            return try .json(ChangeCount(changed: await queue.flush(filter)))
        }
        let result = try await queue.drain(filter, timeout: timeout, givesUpOffline: true)
        return try .json(DrainResult(changed: result.flushed, outcome: result.outcome, failed: result.failed))
    }

    private func replay(_ request: APIRequest) async throws -> RawResponse {
        try request.requireValues()
        let filter = try request.filter(besides: ["all", "id", "new_key", "dry_run"])
        let ids = try request.all("id").map { try JobID($0).orThrow(QueueError.noSuchJob($0)) }
        guard try (request.flag("all") || !filter.isEmpty) == ids.isEmpty else {
            throw InputError(ids.isEmpty ? "give a filter, ids, or all=true" : "give ids or filters, not both")
        }
        let options = ReplayOptions(renewsKeys: try request.flag("new_key"), isDryRun: try request.flag("dry_run"))
        return try .json(await ids.isEmpty ? queue.replay(filter, options) : queue.replay(ids, options))
    }

    /// Pauses or resumes the destination in the query, or all destinations if it names none.
    private func set(paused: Bool, _ request: APIRequest) async throws -> RawResponse {
        try request.allow(["destination", "group"])
        try request.requireValues()
        var options = JobOptions()
        if let group = request["group"] { try options.set(.group, to: group, named: "group") }
        let destination = try request["destination"].map { text in
            switch try JobTarget.Base(parsing: text) {
            case .origin(let origin): Destination(origin: origin, group: options.group)
            case .upstream(let name):
                Destination(origin: try queue.settings.upstream(named: name).url.origin, group: options.group)
            }
        }
        guard destination != nil || options.group == nil else { throw InputError("a group needs a destination") }
        let changed = try await queue.set(paused: paused, destination)
        return try .json(ChangeCount(changed: changed ? 1 : 0))
    }
}
