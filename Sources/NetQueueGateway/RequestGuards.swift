import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

/// Decides who may use a gateway: it refuses unsafe requests, and implements CORS for `allow_origins`.
///
/// A gateway attaches credentials, so an arbitrary web page must not be able to call it from a visitor's browser.
struct RequestGuards: Sendable {
    private static let localHosts = ["localhost", "127.0.0.1", "[::1]"]

    let address: ListenAddress
    let allowedOrigins: [String]

    /// The checks that depend on nothing but the headers.
    func check(_ headers: Headers) throws(HTTPProblem) {
        if let host = headers[.host], !isOwn(host: host) {
            throw HTTPProblem(status: 403, detail: "the Host \(host.quoted) is not this gateway; use http://\(address)")
        }
        guard isFromTrustedPage(headers) else {
            throw HTTPProblem(
                status: 403, detail: "a page of another origin may use this gateway only if allow_origins names it")
        }
        if headers.contains(.netqueueCredential) {
            throw HTTPProblem(
                status: 400, detail: "a gateway takes no Netqueue-Credential; set the upstream's credential instead")
        }
    }

    func check(_ method: HTTPMethod, _ target: String) throws(HTTPProblem) {
        // A TRACE would echo the attached credential to the caller.
        if method != .get, ["TRACE", "TRACK", "CONNECT"].contains(where: method.rawValue.equalsIgnoringCase) {
            throw HTTPProblem(status: 405, detail: "a gateway does not pass on \(method)")
        }
        // Every spelling of ".." has a dot or a percent sign.
        let isPlain = target.allBytes { $0 != UInt8(ascii: ".") && $0 != UInt8(ascii: "%") }
        guard target.utf8.first == UInt8(ascii: "/"), target.allBytes({ $0 != UInt8(ascii: "#") }),
            isPlain || !RawURL.hasParentSegment(target.cut(at: "?")?.before ?? target)
        else { throw HTTPProblem(status: 400, detail: "the target must be a path, with no \"..\" segment or fragment") }
    }

    /// The response to a preflight from an allowed origin, or nil for any other request (Fetch standard, section 3.3).
    /// It is made locally, since the upstream may be unreachable.
    func preflightResponse(to request: ServerRequest) -> RawResponse? {
        guard request.method == .options, allowedOrigin(in: request.headers) != nil,
            let method = request.headers["Access-Control-Request-Method"]
        else { return nil }
        var headers: Headers = ["Access-Control-Allow-Methods": method, "Access-Control-Max-Age": "600"]
        headers["Access-Control-Allow-Headers"] = request.headers["Access-Control-Request-Headers"]
        if request.headers.contains("Access-Control-Request-Private-Network") {
            headers["Access-Control-Allow-Private-Network"] = "true"
        }
        return RawResponse(status: 204, headers: headers)
    }

    /// Lets an allowed origin read the response. The upstream's own values are replaced, since a cached response may
    /// name another origin.
    func addingCORSHeaders(to response: consuming RawResponse, for request: ServerRequest) -> RawResponse {
        guard let origin = allowedOrigin(in: request.headers) else { return response }
        response.headers["Access-Control-Allow-Origin"] = origin
        response.headers["Access-Control-Allow-Credentials"] = "true"
        response.headers.append(
            Header("Access-Control-Expose-Headers", "Age, Cache-Status, Location, Netqueue-Job, Netqueue-Pending"))
        response.headers.append(Header("Vary", "Origin"))
        return response
    }

    /// The request's `Origin`, if it is one of `allow_origins`.
    private func allowedOrigin(in headers: Headers) -> String? {
        headers[.origin].flatMap { allowedOrigins.contains($0.lowercased()) ? $0 : nil }
    }

    /// The gateway as the caller named it, such as `http://localhost:8080`.
    func ownOrigin(in headers: Headers) -> String {
        if let host = headers[.host] { return "http://" + host }
        return if case .loopback = address { "http://\(address)" } else { "http://localhost" }
    }

    /// Accepts only loopback names, to prevent DNS rebinding. Any port is accepted, since a tunnel changes it.
    private func isOwn(host authority: String) -> Bool {
        // No browser reaches a Unix socket, and other clients make its Host up.
        guard case .loopback(let own, _) = address else { return true }
        return (Self.localHosts + [own]).contains { host in
            guard authority.utf8.starts(with: host.utf8, by: { $0.asciiLowercased == $1 }) else { return false }
            let rest = authority.utf8.dropFirst(host.utf8.count)
            return rest.isEmpty || (rest.first == UInt8(ascii: ":") && Int(digits: rest.dropFirst()) != nil)
        }
    }

    private func isFromTrustedPage(_ headers: Headers) -> Bool {
        if allowedOrigin(in: headers) != nil { return true }
        if let origin = headers[.origin], !isOwn(origin: origin, headers: headers) { return false }
        guard let site = headers[.secFetchSite], site != "same-origin", site != "none" else { return true }
        // A request from an image or a link has no Origin, so its Referer is checked.
        return isAllowed(page: headers[.referer] ?? "")
    }

    /// Whether a URL is on one of `allow_origins`.
    func isAllowed(page url: String) -> Bool { allowedOrigins.contains { url.lowercased().hasPrefix($0 + "/") } }

    private func isOwn(origin: String, headers: Headers) -> Bool {
        guard case .loopback(let host, let port) = address else {
            // A proxy in front of a Unix socket can pass on any Host, so only a local one proves the same origin.
            let page = (try? RawURL(origin))?.origin.host ?? ""
            return Self.localHosts.contains(page) && origin.equalsIgnoringCase(ownOrigin(in: headers))
        }
        return [ownOrigin(in: headers), "http://\(host):\(port)", "http://localhost:\(port)"]
            .contains(where: origin.equalsIgnoringCase)
    }
}

extension Header.Name {
    static let origin: Self = "Origin"
    static let referer: Self = "Referer"
    static let netqueueIdentity: Self = "Netqueue-Identity"
    static let netqueueJob: Self = "Netqueue-Job"
    static let netqueuePending: Self = "Netqueue-Pending"
    fileprivate static let secFetchSite: Self = "Sec-Fetch-Site"
    fileprivate static let netqueueCredential = JobOption.credential.header
}
