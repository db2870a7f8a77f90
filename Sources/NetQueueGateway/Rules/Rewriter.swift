import NetQueueCore

/// Translates between the upstream's names and the gateway's, so that a browser stays on the gateway.
struct Rewriter: Sendable {
    private let base: RawURL
    /// The base's path without its last slash, so empty at the root.
    private let prefix: String

    init(base: RawURL) {
        self.base = base
        prefix = base.path.hasSuffix("/") ? String(base.path.dropLast()) : base.path
    }

    /// Makes a page that came through the gateway look like the server's own to its checks against forgery.
    func rewrite(request headers: inout Headers, gateway: @autoclosure () -> String) {
        if headers[.origin]?.equalsIgnoringCase(gateway()) == true { headers[.origin] = base.origin.description }
        if let page = headers[.referer], page.hasPrefix(gateway() + "/") {
            headers[.referer] = base.origin.description + prefix + page.dropFirst(gateway().count)
        }
    }

    func rewrite(response headers: inout Headers, from url: RawURL, gateway: @autoclosure () -> String) {
        guard headers.contains(.location) || headers.contains(.setCookie) else { return }
        headers = Headers(
            headers.map { header in
                let value =
                    switch header.name {
                    case .location: location(header.value, from: url, gateway: gateway())
                    case .setCookie: cookie(header.value)
                    default: header.value
                    }
                return value == header.value ? header : Header(header.name, value)
            })
    }

    func location(_ value: String, from url: RawURL, gateway: String) -> String {
        guard let place = try? url.resolving(value) else { return value }
        let fragment = value.cut(at: "#").map { "#" + $0.after } ?? ""
        let isAbsolute = value.hasPrefix("//") || (try? RawURL(value)) != nil
        guard place.isUnder(base), place.target.utf8.starts(with: prefix.utf8) else {
            // Read against the gateway, it would lead somewhere else.
            return isAbsolute ? value : place.description + fragment
        }
        if !isAbsolute, prefix.isEmpty || !value.hasPrefix("/") { return value }
        let rest = String(decoding: place.target.utf8.dropFirst(prefix.utf8.count), as: UTF8.self)
        let target = rest.hasPrefix("/") ? rest : "/" + rest
        let namesAHost = target.hasPrefix("//") || target.hasPrefix("/\\")
        return (isAbsolute || namesAHost ? gateway : "") + target + fragment
    }

    /// Moves a cookie's scope (RFC 6265, section 4.1.2) from the upstream to the gateway.
    func cookie(_ line: String) -> String {
        let fields = line.fields(separatedBy: ";")
        let names = fields.dropFirst().map { $0.lowercased().filter { $0 != " " } }
        // Many clients keep a Secure cookie from plain http, even on loopback. Browsers do not, and need it on these.
        let needsSecure =
            line.lowercased().hasPrefix("__secure-") || line.lowercased().hasPrefix("__host-")
            || names.contains("samesite=none") || names.contains("partitioned")
        let attributes = fields.dropFirst().compactMap { field -> String? in
            let (name, value) = field.cut(at: "=") ?? (field, "")
            switch name.trimmed.lowercased() {
            case "domain": return namesUpstream(domain: value.trimmed.lowercased()) ? nil : field
            case "path": return path(ofCookie: value.trimmed).map { name + "=" + $0 } ?? field
            case "secure": return base.origin.isSecure && !needsSecure ? nil : field
            default: return field
            }
        }
        return (fields.prefix(1) + attributes).joined(separator: ";")
    }

    private func namesUpstream(domain: String) -> Bool {
        ("." + base.origin.host).hasSuffix(domain.hasPrefix(".") ? domain : "." + domain)
    }

    private func path(ofCookie path: String) -> String? {
        if path.hasPrefix(prefix + "/") { return String(path.dropFirst(prefix.count)) }
        return path.hasPrefix("/") && (prefix + "/").hasPrefix(path.hasSuffix("/") ? path : path + "/") ? "/" : nil
    }
}
