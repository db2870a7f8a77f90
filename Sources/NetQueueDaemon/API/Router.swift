import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueStorage
import NetQueueSystem
import NetQueueWire

/// The socket API's table of routes.
struct Router: Sendable {
    static let limits = ServerLimits(routePrefixes: [SendRoute.prefix, CacheRoutes.fetchPrefix])

    private let services: Services

    init(_ services: Services) { self.services = services }

    func shortcut(_ request: ServerRequest, in exchange: Exchange) -> Bool {
        request.method != .head && request.target.utf8.starts(with: SendRoute.prefix.utf8)
            && SendRoute(queue: services.queue).shortcut(request, in: exchange)
    }

    func respond(to request: ServerRequest) async throws -> RawResponse {
        do {
            if request.target.utf8.starts(with: SendRoute.prefix.utf8) {
                return try await SendRoute(queue: services.queue).respond(to: request)
            }
            if request.target.utf8.starts(with: CacheRoutes.fetchPrefix.utf8) {
                return await CacheRoutes(services).fetch(request)
            }
            if request.target.utf8.starts(with: CacheRoutes.clearPrefix.utf8) {
                return try await CacheRoutes(services).clear(request)
            }
            return try await route(Call(request))
        } catch {
            let problem = Problem(fromQueue: error)
            guard request.method == .head else { throw problem }
            return problem.response.repeatingProblem(for: .head)
        }
    }

    private func route(_ call: Call) async throws -> RawResponse {
        let flow = FlowRoutes(queue: services.queue)
        let rest = Array(call.path.dropFirst(2))
        switch call.path.prefix(2).joined(separator: "/") {
        case "v1/jobs":
            return try await JobRoutes(queue: services.queue).respond(to: call, path: rest)
        case "v1/credentials":
            return try await CredentialRoutes(store: services.credentials, cache: services.cache)
                .respond(to: call.request, path: rest)
        case _ where !rest.isEmpty:
            throw Call.noSuchRoute
        case "v1/cache":
            return try await CacheRoutes(services).respond(to: call)
        case "v1/status":
            return try await call.on(.get) { try .json(await services.status()) }
        case "v1/events":
            return try await call.on(.get, services.eventFeed.respond)
        case "v1/doctor":
            return try await call.on(.get) { try .json(await Doctor(services: services).report()) }
        case "metrics":
            return try await call.on(.get) { try await services.status().metrics }
        case "v1/export":
            return try await call.on(.get) { try await Export.respond(to: call, from: services.queue) }
        case "v1/import":
            return try await call.on(.post) {
                try await Import.respond(to: call, into: services.queue, scratchFolder: services.paths.stateFolder)
            }
        case "v1/flush":
            return try await call.on(.post) { try await flow.flush(call) }
        case "v1/pause":
            return try await call.on(.post) { try await flow.set(paused: true, call) }
        case "v1/resume":
            return try await call.on(.post) { try await flow.set(paused: false, call) }
        default:
            throw Call.noSuchRoute
        }
    }
}

extension RawResponse {
    /// The reply to a HEAD loses its body, so a problem's JSON goes in a header too.
    func repeatingProblem(for method: HTTPMethod) -> RawResponse {
        guard method == .head, let json = body.data else { return self }
        var response = self
        response.headers.append(Header(DaemonRefusal.header, bytes: json.trimmed))
        return response
    }
}

extension Problem {
    /// What to tell a caller about an error from the queue or its store.
    init(fromQueue error: any Error) {
        let status: Int? =
            switch error {
            case QueueError.noSuchJob, QueueError.noResponse: 404
            case QueueError.conflict: 409
            case QueueError.gone, RecordError.damaged: 410
            case QueueError.tooLarge: 413
            case QueueError.full: 507
            case QueueError.stopped, is SQLiteError, is SystemError, is StoreUnavailable, is RecordError: 503
            case let error as StorageError where error.kind == .unavailable: 503
            default: nil
            }
        self = status.map { Problem(status: $0, detail: "\(error)") } ?? Problem(error)
    }
}
