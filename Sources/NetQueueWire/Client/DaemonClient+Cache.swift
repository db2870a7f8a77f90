import NetQueueCore
import NetQueueJobs

extension DaemonClient {
    /// The server's response, whatever its status. Only the daemon's own errors are thrown.
    ///
    /// Its body throws ``ResponseBrokeOff`` if the server stops sending, and ``DaemonUnreachable`` if the daemon does.
    package func fetch(
        _ target: JobTarget, method: HTTPMethod = .get, headers: Headers, credential: String?, offline: Bool
    ) async throws -> RawResponse {
        // The daemon's own timeouts, which can be set higher than ours, bound the wait for a server.
        var request = request(method, "/v1/fetch/\(target)").withoutTimeout
        request.headers = headers
        request.headers.append(FetchFraming.offer)
        if let credential { request.headers[JobOption.credential.header] = credential }
        if offline { request.headers["Netqueue-Offline"] = "true" }
        let response = try await transport.send(request)
        guard !response.headers.contains("Netqueue-Error") else { throw try await DaemonRefusal(response) }
        return FetchFraming.decode(response, malformed: DaemonUnreachable(socket: socket, cause: .notUnderstood))
    }

    package func cacheEntries(cursor: String?) async throws -> Reply<CachePage> {
        try await call(request(.get, "/v1/cache", [("limit", "1000"), ("cursor", cursor)]))
    }

    /// Without a target: everything.
    package func clearCache(_ target: JobTarget?) async throws -> Reply<ChangeCount> {
        try await call(request(.delete, target.map { "/v1/cache/\($0)" } ?? "/v1/cache").withoutTimeout)
    }
}
