import NetQueueCache
import NetQueueCore
import NetQueueCredentials
import NetQueueGateway
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueWire

/// Serves `GET /v1/fetch/TARGET`, which reads through the cache, and the routes under `/v1/cache`.
struct CacheRoutes {
    static let fetchPrefix = "/v1/fetch/"
    static let clearPrefix = "/v1/cache/"

    let components: DaemonComponents

    /// Returns the server's response, whatever its status. `Netqueue-Error` marks the daemon's own errors.
    func fetch(_ request: ServerRequest) async -> RawResponse {
        var response: RawResponse
        do {
            if request.method == .get || request.method == .head {
                response = try await forward(request)
                response.headers["Netqueue-Error"] = nil
                return FetchFraming.encode(response, answering: request.method, request.headers)
            }
            response = .methodNotAllowed([.get, .head])
        } catch let error as RequestError {
            response = HTTPProblem.response(toFailedRead: error)
        } catch {
            response = HTTPProblem(fromQueue: error).response
        }
        response.headers["Netqueue-Error"] = "true"
        return response.repeatingProblem(for: request.method)
    }

    /// `DELETE /v1/cache/TARGET`.
    func clear(_ request: ServerRequest) async throws -> RawResponse {
        guard request.method == .delete else { return .methodNotAllowed([.delete]) }
        let url = try components.configuration.queue.resolve(target(of: request, after: Self.clearPrefix)).url
        return try .json(ChangeCount(changed: await components.cache.remove(under: url)))
    }

    /// `/v1/cache` itself.
    func respond(to request: APIRequest) async throws -> RawResponse {
        switch request.method {
        case .get:
            try request.allow(["limit", "cursor"])
            let (entries, next) = await components.cache.entries(
                after: request["cursor"], limit: try request.pageLimit())
            var page = CachePage(entries: entries.map(CachePage.Entry.init))
            page.next = next
            return try await .json(large: page)
        case .delete:
            guard !request.raw.target.contains("?") else {
                throw InputError("this route takes no parameters; to clear one target, use /v1/cache/TARGET")
            }
            return try .json(ChangeCount(changed: await components.cache.removeAll()))
        default:
            return .methodNotAllowed([.get, .delete])
        }
    }

    private func forward(_ incoming: ServerRequest) async throws -> RawResponse {
        var headers = incoming.headers
        let isOffline = try Self.takeOffline(from: &headers)
        let options = try JobOptions(takingFrom: &headers)
        let target = try target(of: incoming, after: Self.fetchPrefix)
        if options.publicOnly, case .upstream = target.base {
            throw InputError("a public-only request cannot name an upstream")
        }
        let configuration = components.configuration
        let route = try configuration.queue.resolve(target, publicOnly: options.publicOnly)
        let settings = route.upstream.flatMap { configuration.gateways[$0.name] } ?? GatewaySettings()
        let relay = Relay(
            components.relayDependencies, upstream: route.upstream, delivery: route.delivery, settings: settings)

        let base = route.upstream?.url(for: "/").path ?? "/"
        let path = String(decoding: route.url.path.utf8.dropFirst(max(0, base.utf8.count - 1)), as: UTF8.self)
        let forwarded = Relay.forwardedHeaders(of: incoming.headers)
        var request = relay.request(incoming, to: route.url, headers: forwarded, path: path)
        request.identity = try identity(named: options.credential, for: route)
        request.cacheRules.keepsInterruptedBodies = true
        if options.publicOnly {
            // Bypass the cache, whose copy may have come from an address that this request may not reach.
            request.transfer.publicOnly = true
            request.cachePolicy = .bypass
            request.cacheRules.isProbed = false
        }
        if isOffline {
            guard request.cachePolicy != .bypass else {
                throw RequestError(.offline, "the cache is off for this target")
            }
            request.cachePolicy = .offline
        }
        let pending = await components.gateways.pendingCount(at: path, of: route.upstream)
        var response = try await relay.send(request)
        response.setPendingCount(pending)
        response.headers[.netqueueFailure] = response.isFailureByRule ? response.summary : nil
        // Make a relative `Location` absolute, since a caller that named an upstream does not know its URL.
        if case .upstream = target.base, let location = response.redirectLocation(from: route.url) {
            response.headers[.location] = location.description
        }
        return response
    }

    /// Removes `Netqueue-Offline` and returns its value. An unknown `Netqueue-` header or an unclear value is refused,
    /// since a typo would otherwise let the fetch use the network.
    private static func takeOffline(from headers: inout Headers) throws -> Bool {
        let offline: Header.Name = "Netqueue-Offline"
        let known = [offline, JobOption.credential.header, JobOption.publicOnly.header]
        for header in headers where header.name.hasPrefix(JobOption.headerPrefix) && !known.contains(header.name) {
            let names = known.map(\.rawValue).joined(separator: ", ")
            throw InputError("\(header.name.rawValue.quoted) is not an option of a fetch, which takes \(names)")
        }
        guard let text = exchange(&headers[offline], with: nil) else { return false }
        do { return try JobOptions.flag(text) } catch { throw InputError("\(offline): \(error)") }
    }

    private func identity(named name: String?, for route: ResolvedTarget) throws -> Identity? {
        guard let name else {
            return route.upstream?.credential.map { components.credentials[$0]?.identity ?? Identity(name: $0) }
        }
        guard let credential = components.credentials[name] else {
            throw InputError("there is no credential named \(name.quoted)")
        }
        guard credential.isDamaged || credential.origins.covers(route.url.origin) else {
            throw InputError("the credential \(name.quoted) is not for \(route.url.origin)")
        }
        return credential.identity
    }

    private func target(of request: ServerRequest, after prefix: String) throws -> JobTarget {
        try JobTarget(parsing: String(decoding: request.target.utf8.dropFirst(prefix.utf8.count), as: UTF8.self))
    }
}

extension CachePage.Entry {
    fileprivate init(_ entry: ResponseCache.Entry) {
        self.init(
            url: entry.url, status: entry.status, size: entry.size, storedAt: entry.storedAt, fresh: entry.isFresh,
            usableOffline: entry.isUsableOffline)
        identity = entry.identity
    }
}
