import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

extension Header.Name {
    static let origin: Self = "Origin"
    static let referer: Self = "Referer"
    static let netqueueIdentity: Self = "Netqueue-Identity"
    static let netqueueJob: Self = "Netqueue-Job"
    static let netqueuePending: Self = "Netqueue-Pending"
    fileprivate static let secFetchSite: Self = "Sec-Fetch-Site"
    fileprivate static let netqueueCredential = JobOption.credential.header
}

/// What a gateway refuses. It attaches credentials, so a web page must not be able to use it from a visitor's browser.
struct Guards: Sendable {
    private static let localHosts = ["localhost", "127.0.0.1", "[::1]"]

    let address: ListenAddress
    let allowedOrigins: [String]

    /// Throws unless the request may be served.
    func check(_ request: ServerRequest) throws(HTTPProblem) {
        if let host = request.headers[.host], !isOwn(host: host) {
            throw HTTPProblem(status: 403, detail: "the Host \(host.quoted) is not this gateway; use http://\(address)")
        }
        guard isFromTrustedPage(request.headers) else {
            throw HTTPProblem(
                status: 403, detail: "a page of another origin may use this gateway only if allow_origins names it")
        }
        // A TRACE would show the caller the credential that was attached.
        guard !["TRACE", "TRACK", "CONNECT"].contains(where: request.method.rawValue.equalsIgnoringCase) else {
            throw HTTPProblem(status: 405, detail: "a gateway does not pass on \(request.method)")
        }
        guard request.target.utf8.first == UInt8(ascii: "/"), !request.target.utf8.contains(UInt8(ascii: "#")),
            !RawURL.climbs(request.target.withoutQuery)
        else { throw HTTPProblem(status: 400, detail: "the target must be a path, with no \"..\" segment or fragment") }
        if request.headers.contains(.netqueueCredential) {
            throw HTTPProblem(
                status: 400, detail: "a gateway takes no Netqueue-Credential; set the upstream's credential instead")
        }
    }

    /// The request's `Origin`, if it is one of `allow_origins`.
    func allowedOrigin(in headers: Headers) -> String? {
        headers[.origin].flatMap { allowedOrigins.contains($0.lowercased()) ? $0 : nil }
    }

    /// The gateway as the caller named it, such as `http://localhost:8080`.
    func ownOrigin(in headers: Headers) -> String {
        if let host = headers[.host] { return "http://" + host }
        return if case .loopback = address { "http://\(address)" } else { "http://localhost" }
    }

    /// A name that DNS controls could be pointed here. The port is free, since a tunnel changes it.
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
        // An image or a link carries no Origin.
        let page = headers[.referer]?.lowercased() ?? ""
        return allowedOrigins.contains { page.hasPrefix($0 + "/") }
    }

    private func isOwn(origin: String, headers: Headers) -> Bool {
        guard case .loopback(let host, let port) = address else {
            // Behind a proxy the Host is anybody's, so only a local one shows that the page is the gateway's.
            let page = (try? RawURL(origin))?.origin.host ?? ""
            return Self.localHosts.contains(page) && origin.equalsIgnoringCase(ownOrigin(in: headers))
        }
        return [ownOrigin(in: headers), "http://\(host):\(port)", "http://localhost:\(port)"]
            .contains(where: origin.equalsIgnoringCase)
    }
}
