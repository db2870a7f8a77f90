import FoundationEssentials
import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueWire

/// The socket API's table of routes.
struct Router: Sendable {
    static let limits = ServerLimits(routePrefixes: [SendRoute.prefix, CacheRoutes.fetchPrefix])

    private let services: Services

    init(_ services: Services) { self.services = services }

    /// The HTTP server's handler. Only `/v1/send` is answered without a task, since it is the hot path.
    func reply(to request: ServerRequest, responder: Responder) -> ServerReply {
        if request.target.utf8.starts(with: SendRoute.prefix.utf8) {
            return SendRoute(queue: services.queue).reply(to: request, responder: responder)
        }
        return .task { await respond(to: request) }
    }

    private func respond(to request: ServerRequest) async -> RawResponse {
        do {
            if request.target.utf8.starts(with: CacheRoutes.fetchPrefix.utf8) {
                return await CacheRoutes(services).fetch(request)
            }
            if request.target.utf8.starts(with: CacheRoutes.clearPrefix.utf8) {
                return try await CacheRoutes(services).clear(request)
            }
            return try await route(Call(request))
        } catch {
            return HTTPProblem(fromQueue: error).response.repeatingProblem(for: request.method)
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
            throw HTTPProblem.noSuchRoute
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
            throw HTTPProblem.noSuchRoute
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
