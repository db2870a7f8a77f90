import Synchronization

/// Tells a captive portal's answer from the server's own, for a request that waits for a portal to go away.
///
/// Over plain http, a redirect to another host or port can come from a portal, which the request never got past, or
/// from a server that has just acted on it. Sending the request again to find out could repeat its effect. So the
/// question is always put with a harmless GET, which a portal redirects to the same place.
package struct PortalCheck: Sendable {
    /// The response that a portal gives to every request.
    package enum Signature: Equatable, Sendable {
        case status511
        case redirect(to: Origin)

        /// The signature that an answer would have if it came from a portal, or nil if it cannot be a portal's.
        package init?(of response: RawResponse, at url: RawURL) {
            if response.status == 511 {
                self = .status511
                return
            }
            let url = response.redirectedTo ?? url
            guard !url.origin.isSecure, let other = response.redirectLocation(from: url)?.origin,
                !url.origin.covers(other)
            else { return nil }
            self = .redirect(to: other)
        }

        var cause: String {
            switch self {
            case .status511: "a captive portal answered 511"
            case .redirect(let origin): "every request is redirected to \(origin)"
            }
        }
    }

    /// The origins last seen behind a portal. Requests to them are held back until the harmless GET succeeds.
    package final class Sightings: Sendable {
        private static let limit = 1024

        private let signatures = Mutex<[Origin: Signature]>([:])

        package init() {}

        package func removeAll() { signatures.withLock { $0 = [:] } }

        fileprivate subscript(origin: Origin) -> Signature? {
            get { signatures.withLock { $0.isEmpty ? nil : $0[origin] } }
            set {
                signatures.withLock { signatures in
                    if newValue != nil, signatures[origin] == nil, signatures.count >= Self.limit {
                        signatures.remove(at: signatures.startIndex)
                    }
                    signatures[origin] = newValue
                }
            }
        }
    }

    /// Added to a portal's answer, so that it can be told from a server's once it has been stored.
    package static let marker: Header.Name = "Netqueue-Portal"

    private let sightings: Sightings
    private let base: RawURL?
    private let ownStatuses: [Int]
    /// The portal that answered an earlier attempt of this request. Unlike `sightings`, it survives a restart.
    package var earlier: Signature?

    /// The GET asks for `base`, or else for the server's root. A status in `ownStatuses` is always the server's.
    package init(sightings: Sightings, base: RawURL?, ownStatuses: [Int]) {
        self.sightings = sightings
        self.base = base
        self.ownStatuses = ownStatuses
    }

    /// Throws a `.portal` error instead of a portal's answer. The error has that answer if the request was sent.
    func send(_ request: RawRequest, next: any Transport) async throws -> RawResponse {
        let origin = request.url.origin
        if let suspect = sightings[origin] ?? earlier {
            let found = try await Self.ask(base, like: request, over: next)
            let isStillThere = found == suspect || found == .status511
            sightings[origin] = isStillThere ? suspect : nil
            if isStillThere { throw RequestError(.portal, suspect.cause, request: request) }
        }

        var response = try await next.send(request)
        guard let suspect = request.suspectedPortal(in: response) else { return response }
        guard !ownStatuses.contains(response.status), await isConfirmed(suspect, for: request, over: next) else {
            response.isServersOwn = true
            return response
        }
        sightings[origin] = suspect
        var error = RequestError(.portal, suspect.cause, request: request)
        error.response = RawResponse(status: response.status, headers: response.headers)
        error.response?.headers[Self.marker] = "true"
        throw error
    }

    /// A GET that fails proves nothing, and without proof the request must not go again.
    private func isConfirmed(_ suspect: Signature, for request: RawRequest, over next: any Transport) async -> Bool {
        if suspect == .status511 { return true }
        // The request itself may have used up the link's budget.
        var request = request
        request.transfer.linkUse = .always
        return (try? await Self.ask(base, like: request, over: next)) == suspect
    }

    /// Sends the harmless GET, and returns the signature of its answer if that could be a portal's.
    package static func ask(_ base: RawURL?, like request: RawRequest, over transport: any Transport) async throws
        -> Signature?
    {
        let root = RawURL(origin: request.url.origin, target: "/")
        var probe = RawRequest.probe(
            base.flatMap { $0.origin == root.origin ? $0 : nil } ?? root, like: request.transfer)
        probe.cacheRules = request.cacheRules
        do {
            return probe.suspectedPortal(in: try await transport.send(probe))
        } catch let error as RequestError {
            throw error.asFailedProbe(before: request)
        } catch is CancellationError {
            throw request.cancellationBeforeSending
        } catch {
            throw RequestError(.offline, "\(error)", request: request)
        }
    }
}

extension RawRequest {
    /// A GET with no secret in it, by which netqueue asks whether a server can be reached.
    package static func probe(_ url: RawURL, like transfer: TransferOptions) -> RawRequest {
        var request = RawRequest(.get, url, headers: [.cacheControl: "no-cache", .userAgent: netqueueUserAgent])
        request.transfer = transfer
        request.transfer.connectsOnly = false
        request.transfer.usesFreshConnection = false
        request.transfer.onProgress = nil
        request.transfer.pauseSwitch = nil
        request.transfer.timeout = min(transfer.timeout, transfer.connectTimeout)
        return request
    }

    /// What a step throws if it is cancelled while this request waits for it, as for a probe or a token.
    package var cancellationBeforeSending: any Error {
        guard transfer.reportsUnsentCancellation else { return CancellationError() }
        var error = RequestError(.local, "it was cancelled before it was sent", request: self)
        error.cause = .cancelled
        return error
    }

    /// The portal that `response` seems to come from, unless the settings, a rule or a check say that it does not.
    package func suspectedPortal(in response: RawResponse) -> PortalCheck.Signature? {
        guard response.rule == nil, !response.isServersOwn, let signature = PortalCheck.Signature(of: response, at: url)
        else { return nil }
        guard case .redirect(let place) = signature else { return signature }
        return cacheRules.isProbed || cacheRules.redirectOrigins.contains(place) ? nil : signature
    }

    /// Whether `response` seems to come from a captive portal, not from the server.
    package func suspectsPortal(_ response: RawResponse) -> Bool { suspectedPortal(in: response) != nil }
}

extension RequestError {
    /// A probe's error, as the error of the request that was waiting for it and has not been sent.
    package func asFailedProbe(before request: RawRequest) -> RequestError {
        var error = self
        error.request = request
        error.mayHaveBeenSent = false
        if kind == .timedOut || kind == .connectionLost { error.kind = .offline }
        return error
    }
}
