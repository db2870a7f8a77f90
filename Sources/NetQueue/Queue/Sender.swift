import NetQueueWire
import Synchronization

/// Sends jobs through one client. The client's own headers are not stored with a job, but added at each attempt, so
/// that its secrets stay off the disk and are always the current ones.
final class Sender: Sendable {
    /// Stored with a job: the client's headers that the request chose to go without.
    private static let omitted = Header.Name(JobOption.headerPrefix + "Omit")

    let client: Client
    let name: String
    let mayAwaitLogin = Atomic(false)

    init(_ client: Client) {
        self.client = client
        name = client.jobName
    }

    func headersToStore(of job: Submission) -> Headers {
        guard case .origin(let origin) = job.target.base else { return job.headers }
        let own = ownHeaders(for: origin)
        var stored = job.headers
        stored.removeAll { $0.name != .contentType && own.values(of: $0.name) == job.headers.values(of: $0.name) }
        for header in own where !job.headers.contains(header.name) {
            stored.append(Header(Self.omitted, header.name.rawValue))
        }
        return stored
    }

    func send(_ stored: RawRequest, redirects: RedirectPolicy) async throws -> RawResponse {
        var settings = client.settings
        settings.isQueued = true
        let route = settings.pipeline.route
        let request = request(from: stored)
        if request.transfer.connectsOnly { return try await RequestExecutor(transport: route.transport).send(request) }

        mayAwaitLogin.store(true, ordering: .relaxed)
        var response = try await client.traced(request, settings: settings) { settings in
            let raw = try await settings.pipeline.makeExecutor(retry: nil, redirects: redirects).send(request)
            return Response(value: (), url: request.url, raw: raw)
        }.raw
        // A credential judges its own 401s. Cookies and `Auth` can be renewed by the app, unlike a stored token.
        let hasOwnAuth = (settings.authHeaders + [.authorization]).contains(where: stored.headers.contains)
        if response.isUnauthorized, route.auth == nil, !hasOwnAuth {
            response.needsLogin = route.cookies != nil || settings.authHeaders.contains(where: request.headers.contains)
        }
        if response.needsLogin { mayAwaitLogin.store(true, ordering: .relaxed) }
        return response
    }

    private func request(from stored: RawRequest) -> RawRequest {
        var request = stored
        let omitted = stored.headers.values(of: Self.omitted).map { Header.Name($0) }
        let added = ownHeaders(for: stored.url.origin).filter {
            !stored.headers.contains($0.name) && !omitted.contains($0.name)
        }
        request.headers = Headers(added + stored.headers.filter { $0.name != Self.omitted })
        request.identity = client.settings.identity(sending: request.headers)
        request.transfer = client.settings.transfer
        request.transfer.publicOnly = stored.transfer.publicOnly
        request.transfer.usesFreshConnection = stored.transfer.usesFreshConnection
        request.transfer.connectsOnly = stored.transfer.connectsOnly
        request.transfer.cutsSlowResponse = stored.transfer.cutsSlowResponse
        request.answerRules = client.settings.pipeline.route.answerRules
        return request
    }

    /// None for another server, which is also where an old job goes once the client has a new base URL.
    private func ownHeaders(for origin: Origin) -> Headers {
        let isHome = client.settings.base.map { $0.origin.covers(origin) } ?? true
        return Headers(isHome ? client.settings.headers.entries.map(\.value) : [])
    }
}
