import NetQueueCore
import NetQueueGateway
import NetQueueHTTPServer

/// Serves `/metrics`, and nothing else, at `[metrics] listen`. A scraper cannot use the socket, which makes whoever
/// opens it an operator.
actor MetricsServer {
    typealias Page = @Sendable () async throws -> RawResponse

    private var server: HTTPServer?

    /// Moves to an address, or stops if it is nil. If the address cannot be bound or `otherChanges` throws, nothing has
    /// changed.
    func listen(
        on address: ListenAddress?, page: @escaping Page, after otherChanges: @Sendable () async throws -> Void = {}
    ) async throws {
        guard address != server?.address else { return try await otherChanges() }
        let listener: ListeningSocket?
        do {
            listener = try address.map { try ListeningSocket($0) }
        } catch {
            throw InputError("metrics.listen: \(error)")
        }
        try await otherChanges()
        await close()
        guard let listener else { return }
        server = try await HTTPServer.start(on: listener) { request, _ in
            .task { await Self.respond(to: APIRequest(request), with: page) }
        }
        Log.info("metrics are served on \(listener.address)")
    }

    func close() async { await server.take()?.close() }

    private static func respond(to request: APIRequest, with page: Page) async -> RawResponse {
        guard request.path == ["metrics"] else {
            return HTTPProblem(status: 404, detail: "only /metrics is served here").response
        }
        do {
            return try await request.on(.get, page)
        } catch {
            return HTTPProblem(fromQueue: error).response
        }
    }
}
